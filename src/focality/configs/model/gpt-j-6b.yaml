name: EleutherAI/gpt-j-6b
