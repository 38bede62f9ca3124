"""The shipped settings. Hydra reads them as a package."""
