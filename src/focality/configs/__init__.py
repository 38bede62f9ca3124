"""The settings of train.py, and the functions that they call."""

import math
import os

from omegaconf import ListConfig, OmegaConf

OmegaConf.register_new_resolver("focality.folder_or", lambda value, default: os.path.expanduser(str(value or default)))  # noqa: PTH111
OmegaConf.register_new_resolver(
    "focality.list_or", lambda value, default: ListConfig(default) if value is None else value
)
OmegaConf.register_new_resolver("focality.product", lambda *factors: math.prod(factors))
