name: Qwen/Qwen3-1.7B-Base  # untried with its real weights
