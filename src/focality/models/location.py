"""Where a model is, and what its files hold. None of this needs torch."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from focality.errors import InputError, blaming
from focality.files import sha256
from focality.models import hub
from focality.models.published import published

# The files that decide a model's numbers. From each row, transformers reads the first kind that is there.
_Kinds = Sequence[Sequence[Sequence[str]]]
_CONFIGURATION: _Kinds = ((["config.json"],),)
_MODEL: _Kinds = (
    *_CONFIGURATION,
    hub.WEIGHT_FILES,
    (["generation_config.json"],),
    (["adapter_config.json", "adapter_model.*"],),  # transformers applies an adapter that lies beside a model
)
_VOCABULARY = (
    ["tokenizer.json"],
    ["vocab.json", "merges.txt", "tokenizer.model"],
    ["vocab.txt", "spiece.model", "tekken.json"],
)
_TOKENIZER: _Kinds = (
    _VOCABULARY,
    (["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"],),
)
RUN_FILES = "run.json", "samples.parquet", "moment.json"  # beside an adapter that a run has exported
_TOKENIZER_FILES = [pattern for kinds in _TOKENIZER for kind in kinds for pattern in kind]


@dataclass(frozen=True)
class ModelLocation:
    """An absolute folder, or a hub id and a commit."""

    name: str
    revision: str | None = None
    tokenizer: str | None = None  # an absolute folder, if the tokenizer is not the model's own
    shape: str | None = None  # for training from scratch, JSON of changes to the configuration; its weights are unused

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> Self:
        folder = Path(name).expanduser()
        if folder.is_dir():
            if not (folder / "config.json").is_file():
                raise InputError(f"The folder {name} holds no model: it has no config.json.")
            return cls(str(folder.resolve()))
        return cls(name, hub.snapshot(name, revision or published(name).revision).name)

    @classmethod
    def recorded(cls, name: str, revision: str | None) -> Self:
        """As a run or an adapter names it. For a commit, the hub need not be asked."""
        if re.fullmatch("[0-9a-f]{40}", revision or "") and not Path(name).is_dir():
            return cls(name, revision)
        return cls.find(name, revision)

    def with_tokenizer(self, name: str | None) -> Self:
        """With that of a folder or a hub id. None changes nothing."""
        if name is None:
            return self
        folder = Path(name).expanduser()
        if not folder.is_dir():
            model, revision = hub.split_revision(name)
            folder = hub.download(model, [*_TOKENIZER_FILES, "config.json"], revision)
        if not has_tokenizer(folder):
            raise InputError(f"{name} has no tokenizer files.")
        return replace(self, tokenizer=str(folder.resolve()))

    def with_shape(self, changes: Mapping[str, Any] | None) -> Self:
        return replace(self, shape=None if changes is None else json.dumps(changes, sort_keys=True))

    @property
    def lacks_tokenizer(self) -> bool:
        return not (self.revision or self.tokenizer or has_tokenizer(Path(self.name)))

    def digests(self, digest: Callable[[Path], str] = sha256) -> dict[str, str]:
        """The SHA-256 of each file that decides the model's numbers. A hub's model must have been loaded."""
        folder = hub.snapshot(self.name, self.revision) if self.revision else Path(self.name)
        files = _MODEL if self.shape is None else _CONFIGURATION
        return _digests(folder, files, digest) | _digests(Path(self.tokenizer or folder), _TOKENIZER, digest)

    def pinned(self) -> tuple[object, ...]:
        """For a hub's model, what decides its numbers. The commit stands for its files, with no download."""
        return self.name, self.revision, self.tokenizer and _digests(Path(self.tokenizer), _TOKENIZER, sha256)


def has_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for kind in _VOCABULARY for name in kind)


def holds_weights(folder: Path) -> bool:
    """A model's or an adapter's."""
    return any((folder / name).is_file() for name in ("config.json", "adapter_config.json"))


def locate_adapter(name: str, revision: str | None = None) -> Path:
    """A checkpoint or an adapter's folder, which is downloaded if the name is a hub id."""
    path = Path(name).expanduser()
    if not path.exists() and not re.fullmatch(r"[\w.-]+/[\w.-]+(?<!\.ckpt)", name):
        raise InputError(f"There is no checkpoint or adapter {name}.")
    if not path.exists():
        with blaming(f"There is no checkpoint or adapter {name}", InputError):
            commit = hub.snapshot(name, revision, "adapter_config.json").name
        path = hub.download(name, ["adapter_config.json", "adapter_model.*", *_TOKENIZER_FILES, *RUN_FILES], commit)
    return path.resolve()


def _digests(folder: Path, rows: _Kinds, digest: Callable[[Path], str]) -> dict[str, str]:
    files: list[Path] = []
    for kinds in rows:
        found = ([file for pattern in kind for file in sorted(folder.glob(pattern))] for kind in kinds)
        files += next(filter(None, found), [])
    return {file.name: digest(file) for file in files}
