"""Finding a model on the hub or in a folder, and loading it without rounding its weights."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from focality.errors import InputError, blaming, describe
from focality.models.families import family_of, published
from focality.models.tokens import require_offsets


class ModelSource:
    """A model's configuration and tokenizer, which are quick to get, and then its weights.

    `name` and `revision` pin it: an absolute folder, or a hub id and a commit.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        folder = Path(name).expanduser()
        self.name, self.revision = name, None
        if folder.is_dir():
            self.name = str(folder.resolve())
            if not (folder / "config.json").is_file():
                raise InputError(f"The folder {name} holds no model: it has no config.json.")
        else:
            with _hub_errors(name):
                config = hf_hub_download(name, "config.json", revision=revision or published(name).revision)
            self.revision = Path(config).parent.name
        with blaming(f"Cannot read the configuration of {name}", OSError, ValueError):
            self.config = AutoConfig.from_pretrained(self.name, **self._options)
        family_of(self.config)
        with blaming(f"Cannot load the tokenizer of {name}", Exception):  # tokenizers raises bare Exceptions
            self.tokenizer = AutoTokenizer.from_pretrained(self.name, **self._options)
        require_offsets(self.tokenizer)
        if not self.tokenizer.encode("1", add_special_tokens=False):  # transformers makes up an empty one
            raise InputError(f"The model {name} has no tokenizer files.")

    @property
    def _options(self) -> dict[str, Any]:
        return {"revision": self.revision, "trust_remote_code": False}

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the model does."""
        files = [] if self.revision else sorted(filter(Path.is_file, Path(self.name).iterdir()))
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return hashlib.sha256(repr((self.name, self.revision, stamps)).encode()).hexdigest()

    @cached_property
    def block_weights(self) -> int:
        """How many weights each token is multiplied by, embeddings aside."""
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(copy.deepcopy(self.config))
        return sum(w.numel() for w in model.base_model.get_submodule(family_of(self.config).blocks).parameters())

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


@contextmanager
def _hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except GatedRepoError as error:
        raise InputError(
            f"The model {name} is gated. Ask for access at https://huggingface.co/{name}, then run `hf auth login`."
        ) from error
    except ValueError as error:
        raise InputError(f"There is no file or folder {name}, and it is not a model id.") from error
    except OSError as error:
        reason = describe(error.__cause__ or error).split(". ")[0]
        raise InputError(f"{name} is not a folder, nor a model that the hub will serve ({reason}).") from error
