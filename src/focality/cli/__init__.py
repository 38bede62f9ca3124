"""The commands: the only place that knows Hydra or the argument parser."""
