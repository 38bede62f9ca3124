name: EleutherAI/llemma_7b
