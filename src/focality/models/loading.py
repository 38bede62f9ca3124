"""Loading a model without rounding its weights."""

import copy
import hashlib
import json
import os
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer

from focality.errors import InputError, blaming
from focality.models.location import ModelLocation
from focality.models.parts import Parts
from focality.models.published import published
from focality.models.tokens import require_offsets

# For a model with only .bin weights, transformers would also fetch a converted copy, and wait for that at exit.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "true")


class ModelSource:
    """A model's configuration, parts and tokenizer, which are quick to get, and then its weights."""

    def __init__(self, location: ModelLocation) -> None:
        self.location, self.name, self.revision = location, location.name, location.revision
        with blaming(f"Cannot read the configuration of {self.name}", OSError, ValueError):
            self.config = AutoConfig.from_pretrained(self.name, **self._options)
        if location.shape is not None:
            self.config = self._reshaped(json.loads(location.shape))
        self._auto_class = _auto_class(self.config, self.name)
        _require_unquantized(self.config, self.name)
        self.tokenizer = self._load_tokenizer()

    def _reshaped(self, changes: dict[str, Any]) -> Any:
        """It is made anew, since a configuration works out some of its fields from others."""
        stored, _ = self.config.get_config_dict(self.name, revision=self.revision)
        if unknown := [name for name in changes if not hasattr(self.config, name)]:
            numbers = [name for name, value in stored.items() if type(value) is int and "token" not in name]
            raise InputError(f"model.shape: {self.name} has no {unknown[0]!r}. Its sizes are: {', '.join(numbers)}.")
        changes = {self.config.attribute_map.get(name, name): value for name, value in changes.items()}
        if "num_hidden_layers" in changes and stored.get("layer_types"):
            stored["layer_types"] = list(islice(cycle(stored["layer_types"]), changes["num_hidden_layers"]))
        with blaming(f"model.shape does not suit {self.name}", Exception):  # its validation has classes of its own
            return self.config.from_dict(stored | changes | {"dtype": "float32", "_name_or_path": self.name})

    def _load_tokenizer(self) -> Any:
        folder = self.location.tokenizer
        advice = "Name one with --tokenizer, or for train.py with model.tokenizer."
        missing = InputError(f"The model {self.name} has no tokenizer files. {advice}")
        if self.location.lacks_tokenizer:
            raise missing
        options = self._options | ({"revision": None} if folder else {})
        with blaming(f"Cannot load the tokenizer of {folder or self.name}", Exception):  # it raises bare Exceptions
            tokenizer = AutoTokenizer.from_pretrained(folder or self.name, **options)
        require_offsets(tokenizer)
        if not tokenizer.encode("1", add_special_tokens=False):  # transformers makes up an empty one
            raise missing
        return tokenizer

    @property
    def _options(self) -> dict[str, Any]:
        return {"revision": self.revision, "trust_remote_code": False}

    @cached_property
    def skeleton(self) -> Any:
        """The model's modules, with weights that have a shape and no values."""
        with torch.device("meta"), blaming(f"Cannot build the model {self.name}", ImportError, ValueError):
            return self._auto_class.from_config(copy.deepcopy(self.config))

    @cached_property
    def parts(self) -> Parts:
        return Parts.of(self.skeleton)

    @cached_property
    def tokenizer_digest(self) -> str:
        """The same for two copies of a tokenizer, as in the checkpoints of one job."""
        tokenizer = self.tokenizer
        rules = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
        mask = published(tokenizer.name_or_path).mask
        return hashlib.sha256(
            repr((rules, tokenizer.special_tokens_map, tokenizer.chat_template, mask)).encode()
        ).hexdigest()

    def load(self) -> Any:
        """The model on the CPU, in the dtype of its files. With a shape of its own, its weights are drawn at random."""
        config = copy.deepcopy(self.config)
        if self.location.shape is not None:
            return self._auto_class.from_config(config).eval()
        config.dtype = config.get_text_config().dtype = None  # it can name a narrower dtype than the files have
        with blaming(f"Cannot load the weights of {self.name}", OSError, RuntimeError, ValueError, SafetensorError):
            model, found = self._auto_class.from_pretrained(
                self.name, config=config, dtype="auto", output_loading_info=True, **self._options
            )
        if missing := sorted(found["missing_keys"]):  # transformers would fill them at random
            raise InputError(f"The files of {self.name} lack {len(missing)} weights, such as {missing[0]}.")
        return model


def _auto_class(config: Any, name: str) -> Any:
    """Some multimodal models are listed only as such, though they continue text like any other."""
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForCausalLM
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder:
        return transformers.AutoModelForImageTextToText
    raise InputError(f"{name} is a {config.model_type} model, which is not a causal language model.")


def _require_unquantized(config: Any, name: str) -> None:
    """MXFP4, in which gpt-oss is published, is unpacked, since bfloat16 holds its values exactly."""
    quantization = getattr(config, "quantization_config", None) or {}
    if quantization.get("quant_method") == "mxfp4":
        quantization["dequantize"] = True
    elif quantization:
        raise InputError(
            f"The model {name} is quantized, so it cannot be run to float32 accuracy. Use its unquantized version. "
            "For an adapter, name that with --base-model."
        )
