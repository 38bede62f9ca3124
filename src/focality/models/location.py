"""Where a model is, and what its files hold. None of this needs torch."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from focality.errors import InputError, one_line
from focality.files import sha256
from focality.models.families import published

# The files that decide a model's numbers. From each row, transformers reads the first kind that is there.
_KINDS = (
    (["config.json"],),
    (["model.safetensors"], ["model*.safetensors"], ["pytorch_model.bin"], ["pytorch_model*.bin"], ["*.safetensors"]),
    (["tokenizer.json"], ["vocab.json", "merges.txt", "tokenizer.model"]),
    (["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"],),
    (["generation_config.json", "chat_template.jinja"],),
    (["adapter_config.json", "adapter_model.*"],),  # transformers applies an adapter that lies beside a model
)


@dataclass(frozen=True)
class ModelLocation:
    """An absolute folder, or a hub id and a commit."""

    name: str
    revision: str | None = None

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> Self:
        folder = Path(name).expanduser()
        if folder.is_dir():
            if not (folder / "config.json").is_file():
                raise InputError(f"The folder {name} holds no model: it has no config.json.")
            return cls(str(folder.resolve()))
        return cls(name, _snapshot(name, revision or published(name).revision).name)

    @classmethod
    def recorded(cls, name: str, revision: str | None) -> Self:
        """As a run or an adapter names it. For a commit, the hub need not be asked."""
        if re.fullmatch("[0-9a-f]{40}", revision or "") and not Path(name).is_dir():
            return cls(name, revision)
        return cls.find(name, revision)

    def digests(self, digest: Callable[[Path], str] = sha256) -> dict[str, str]:
        """The SHA-256 of each file that decides the model's numbers. A hub's model must have been loaded."""
        folder = _snapshot(self.name, self.revision) if self.revision else Path(self.name)
        files: list[Path] = []
        for kinds in _KINDS:
            found = ([file for pattern in kind for file in sorted(folder.glob(pattern))] for kind in kinds)
            files += next(filter(None, found), [])
        return {file.name: digest(file) for file in files}


def _snapshot(name: str, revision: str | None) -> Path:
    """The folder in the hub's cache, which is named after its commit."""
    from huggingface_hub import hf_hub_download

    with _hub_errors(name):
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent


@contextmanager
def _hub_errors(name: str) -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError

    try:
        yield
    except GatedRepoError as error:
        raise InputError(
            f"The model {name} is gated. Ask for access at https://huggingface.co/{name}, then run `hf auth login`."
        ) from error
    except ValueError as error:
        raise InputError(f"There is no file or folder {name}, and it is not a model id.") from error
    except OSError as error:
        reason = one_line(error.__cause__ or error).split(". ")[0]
        raise InputError(f"{name} is not a folder, nor a model that the hub will serve ({reason}).") from error
