"""The targets that have to be run: a base model, and the adapters to put on it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from focality.errors import InputError
from focality.models.adapters import Adapter
from focality.models.loading import ModelSource
from focality.runs.about import About
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import Run, RunFolder
from focality.runs.tables import Moment, samples_table


@dataclass(frozen=True, eq=False)
class Weights:
    name: str
    source: ModelSource
    adapter: Adapter | None = None
    moment: Moment = Moment()  # noqa: RUF009

    @cached_property
    def fingerprint(self) -> str:
        return self.source.fingerprint + (self.adapter.fingerprint if self.adapter else "")

    def load(self) -> Any:
        model = self.source.load()
        return self.adapter.attach(model) if self.adapter else model


@dataclass(frozen=True)
class Subject:
    name: str
    weights: list[Weights]  # one, except for a run
    samples: pd.DataFrame
    about: About | None = None

    @classmethod
    def of(cls, target: str, name: str, base_model: str | None = None) -> Self:
        """A checkpoint, an adapter's folder, or a model's id or folder."""
        path = Path(target).expanduser()
        if not (path.is_file() or path.suffix == ".ckpt" or (path / "adapter_config.json").is_file()):
            if path.is_dir() and not (path / "config.json").is_file():
                raise InputError(f"The folder {target} is not a run, a PEFT adapter or a model.")
            return cls(name, [Weights(name, ModelSource(target))], samples_table({}))
        saved = Checkpoint.read(path)
        about, adapter = saved.about, saved.adapter
        base, revision = (about.model, about.revision) if about else (adapter.base, adapter.config.get("revision"))
        source = _base(target, base, revision, base_model)
        return cls(name, [Weights(name, source, adapter, saved.moment)], saved.samples, about)

    @classmethod
    def of_run(cls, run: Run, folder: RunFolder, base_model: str | None = None) -> Self:
        """The run before training, after each stage, and where it has got to."""
        about, last = run.about, folder.last_checkpoint()
        source = _base(str(folder.path), about.model, about.revision, base_model)
        start = about.settings["lora"]["start_from"]
        paths = [path for stage in about.stages if (path := folder.checkpoint(stage.end)).exists()]
        saved = map(Checkpoint.read, dict.fromkeys([*paths, *filter(None, [last])]))
        first = Checkpoint.read(Path(start)).adapter if start else None
        weights = [Weights(f"{run.name}, epoch 0", source, first, Moment(about.stages[0].name))]
        weights += [Weights(f"{run.name}, epoch {c.moment.epoch}", source, c.adapter, c.moment) for c in saved]
        return cls(run.name, weights, run.samples, about)


def _base(target: str, name: str, revision: str | None, instead: str | None) -> ModelSource:
    try:
        return ModelSource(name, revision)
    except InputError as error:
        if instead:  # only for a model that cannot be found, since an adapter fits many that are not its own
            return ModelSource(instead)
        raise InputError(
            f"Cannot load the base model of {target} (if it has moved, use --base-model): {error}"
        ) from error
