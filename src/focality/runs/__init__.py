"""The tables and the run folder: writing them and reading them back."""
