"""Small callbacks, each with one job. `training/trainer.py` puts them in order."""
