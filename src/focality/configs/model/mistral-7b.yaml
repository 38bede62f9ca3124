name: mistralai/Mistral-7B-v0.3  # untried with its real weights
