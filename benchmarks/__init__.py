"""Our speed beside that of the tools a user would otherwise pick: `python -m benchmarks --help`."""
