"""Facts about models and adapters that take torch to find out, and so are kept in the cache."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from focality.errors import InputError
from focality.journal import Arrays
from focality.measure.cache import Cache
from focality.models.location import RUN_FILES, ModelLocation, has_tokenizer
from focality.models.parts import EXCEPTIONS
from focality.probe.method import Method
from focality.runs.about import About
from focality.runs.frames import from_parquet, to_parquet
from focality.runs.schedule import Moment

if TYPE_CHECKING:
    from focality.models.loading import ModelSource

_ADAPTER_FILES = ("adapter_config.json", "adapter_model.*", *RUN_FILES)
_SAMPLE_TEXT = f"Subtracting, multiplying and dividing give 1.5 or -2,000:\n{' '.join(map(str, range(1001)))} 12+34=46"


@dataclass(frozen=True)
class SavedAdapter:
    """A checkpoint or a PEFT folder, without its weights."""

    path: Path
    fingerprint: str
    base: str
    revision: str | None
    about: About | None  # None for an adapter that was trained elsewhere
    moment: Moment
    samples: pd.DataFrame

    @property
    def tokenizer(self) -> str | None:
        """The folder of the one that it was trained with, if that may not be its base model's."""
        if self.about:
            return self.about.tokenizer
        return str(self.path) if has_tokenizer(self.path) else None


@lru_cache(maxsize=16)
def source_of(base: ModelLocation, fingerprint: str) -> "ModelSource":
    """The fingerprint keeps a folder's earlier content from being taken for its present one."""
    from focality.models.loading import ModelSource

    return ModelSource(base)


class ModelFacts:
    """For one command, during which the files are taken not to change."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._files: dict[ModelLocation, dict[str, str]] = {}

    def files(self, base: ModelLocation) -> dict[str, str]:
        if base not in self._files:
            self._files[base] = base.digests(self.cache.sha256)
        return self._files[base]

    def fingerprint(self, base: ModelLocation) -> str:
        """Changes whenever the model does."""
        return repr((base.pinned() if base.revision else self.files(base), base.shape, EXCEPTIONS))

    def source(self, base: ModelLocation) -> "ModelSource":
        return source_of(base, self.fingerprint(base))

    def about(self, base: ModelLocation, method: Method) -> About:
        def look() -> Arrays:
            from focality.measure.description import describe_source

            return {"about": np.array(describe_source(self.source(base), method).model_dump_json())}

        return About.model_validate_json(
            self.cache.remember(look, base, self.fingerprint(base), method)["about"].item()
        )

    def taps(self, base: ModelLocation) -> list[str]:
        def look() -> Arrays:
            return {"taps": np.array(self.source(base).parts.taps)}

        return self.cache.remember(look, self.fingerprint(base), "taps")["taps"].tolist()

    def is_one_token(self, base: ModelLocation, text: str) -> bool:
        def look() -> Arrays:
            return {"tokens": np.array(len(self.source(base).tokenizer.encode(text, add_special_tokens=False)))}

        return self.cache.remember(look, self.fingerprint(base), text)["tokens"].item() == 1

    def sample_tokens(self, base: ModelLocation) -> list[str]:
        """Tokenizers that differ only in some added tokens give the same."""

        def look() -> Arrays:
            tokenizer = self.source(base).tokenizer
            return {"tokens": np.array(tokenizer.convert_ids_to_tokens(tokenizer.encode(_SAMPLE_TEXT)))}

        return self.cache.remember(look, self.fingerprint(base), "sample tokens")["tokens"].tolist()

    def adapter(self, path: Path) -> SavedAdapter:
        if not path.exists():
            raise InputError(f"There is no checkpoint or adapter {path}.")
        files = [file for name in _ADAPTER_FILES for file in sorted(path.glob(name))] if path.is_dir() else [path]
        found = self.cache.remember(lambda: _read_adapter(path), "adapter", [self.cache.sha256(file) for file in files])
        fields = json.loads(found["fields"].item())
        about = About.parse(fields["about"], path) if fields["about"] else None
        base, revision = (about.model, about.revision) if about else (fields["base"], fields["revision"])
        samples = from_parquet(found["samples"].tobytes())
        return SavedAdapter(path, fields["fingerprint"], base, revision, about, Moment(*fields["moment"]), samples)


def _read_adapter(path: Path) -> Arrays:
    from focality.runs.checkpoint import Checkpoint

    saved = Checkpoint.read(path)
    config = getattr(saved.adapter, "config", {})  # whole weights are always from a run, which names their base
    fields = {
        "fingerprint": saved.adapter.fingerprint,
        "base": config.get("base_model_name_or_path") or "",
        "revision": config.get("revision"),
        "about": saved.about.model_dump_json() if saved.about else None,
        "moment": saved.moment,
    }
    return {"fields": np.array(json.dumps(fields)), "samples": np.frombuffer(to_parquet(saved.samples), np.uint8)}
