name: google/gemma-3-1b-pt  # untried with its real weights
