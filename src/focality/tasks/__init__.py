"""Templates, problems, splits and answer checking: text only."""
