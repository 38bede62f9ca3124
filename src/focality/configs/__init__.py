"""The settings of train.py, and the functions that they call."""

import math
import os

from omegaconf import ListConfig, OmegaConf

OmegaConf.register_new_resolver("focality.folder_or", lambda value, default: os.path.expanduser(str(value or default)))  # noqa: PTH111
OmegaConf.register_new_resolver(
    "focality.list_or", lambda value, default: ListConfig(default) if value is None else value
)
OmegaConf.register_new_resolver("focality.product", lambda *factors: math.prod(factors))
# For a choice that is not among the options, the settings give the better message.
OmegaConf.register_new_resolver("focality.choose", lambda choice, options: options.get(choice, 1))
