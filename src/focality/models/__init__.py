"""Loading, the table of families, tokens to words, and the packed forward pass."""
