"""Loading a model without rounding its weights."""

import copy
from functools import cached_property
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from focality.errors import InputError, blaming
from focality.models.families import family_of
from focality.models.location import ModelLocation
from focality.models.tokens import require_offsets


class ModelSource:
    """A model's configuration and tokenizer, which are quick to get, and then its weights."""

    def __init__(self, location: ModelLocation) -> None:
        self.location, self.name, self.revision = location, location.name, location.revision
        with blaming(f"Cannot read the configuration of {self.name}", OSError, ValueError):
            self.config = AutoConfig.from_pretrained(self.name, **self._options)
        family_of(self.config)
        with blaming(f"Cannot load the tokenizer of {self.name}", Exception):  # tokenizers raises bare Exceptions
            self.tokenizer = AutoTokenizer.from_pretrained(self.name, **self._options)
        require_offsets(self.tokenizer)
        if not self.tokenizer.encode("1", add_special_tokens=False):  # transformers makes up an empty one
            raise InputError(f"The model {self.name} has no tokenizer files.")

    @property
    def _options(self) -> dict[str, Any]:
        return {"revision": self.revision, "trust_remote_code": False}

    @cached_property
    def skeleton(self) -> Any:
        """The model's modules, with weights that have a shape and no values."""
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(copy.deepcopy(self.config))

    def load(self, *, float32: bool = False) -> Any:
        """The model on the CPU, in the dtype of its files, or widened to float32."""
        config = copy.deepcopy(self.config)
        config.dtype = None  # it can name a narrower dtype than the files have
        with blaming(f"Cannot load the weights of {self.name}", OSError, RuntimeError, ValueError, SafetensorError):
            model, found = AutoModelForCausalLM.from_pretrained(
                self.name,
                config=config,
                dtype=torch.float32 if float32 else "auto",
                output_loading_info=True,
                **self._options,
            )
        if missing := sorted(found["missing_keys"]):  # transformers would fill them at random
            raise InputError(f"The files of {self.name} lack {len(missing)} weights, such as {missing[0]}.")
        return model
