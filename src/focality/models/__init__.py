"""Loading, finding a model's parts, tokens to words, the two forward passes and the check between them."""
