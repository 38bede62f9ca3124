name: Qwen/Qwen3-0.6B-Base  # untried with its real weights
