name: EleutherAI/pythia-160m
