name: allenai/OLMo-2-0425-1B  # untried with its real weights
