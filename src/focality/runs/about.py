"""What is needed to understand a set of tables without the model that gave them."""

import json
from collections.abc import Collection, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd
from pydantic import ConfigDict, Field, ValidationError, field_serializer

from focality.errors import InputError, blaming
from focality.probe.effect_settings import EffectSettings
from focality.probe.method import Method
from focality.runs.dotted_keys import FREE, flatten, is_under
from focality.runs.migration import about_from_format_1
from focality.runs.schedule import Schedule, StageSize
from focality.tasks.problem import Format, Problem
from focality.tasks.sampling import DataSettings, Selection, select
from focality.tasks.shots import FormatSettings
from focality.tasks.task import Checked

FORMAT = 2
Axis = Literal["epoch", "step", "position"]
_LIBRARIES = ("focality", "torch", "transformers", "tokenizers", "peft", "lightning", "torchmetrics", "numpy", "pandas")


class NewerFormat(InputError):
    """A file that this release cannot read, though nothing is wrong with it."""


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


class StageSpan(Checked):
    """The epochs of a stage: it starts from the model of epoch `start` and gives that of epoch `end`."""

    name: str
    mix: dict[str, float]  # task: share of that task's samples
    start: int
    end: int


class About(Checked):
    """The content of run.json."""

    model_config = ConfigDict(extra="ignore")  # a later release may add a field without a new format

    format: int = FORMAT  # of the file that it was read from
    model: str
    revision: str | None
    tokenizer: str | None = None  # its folder, if it is not the model's own
    model_files: dict[str, str] | None = None  # the SHA-256 of the weights, configuration and tokenizer, by file
    start_adapter: str | None = None  # the fingerprint of the adapter that `lora.start_from` named
    shape: dict[str, Any] | None = None  # for a model trained from scratch, the changes to that model's configuration
    method: Method
    prompt_format: FormatSettings = FormatSettings()
    effects: EffectSettings = EffectSettings(tasks=[])  # as they were measured
    mask_token: str  # what `method.mask` came to for this model
    layers: int
    first_layer_is_blind: bool
    untuned: bool = False  # the model as published, with no adapter
    selections: tuple[Selection, ...] = ()
    stages: tuple[StageSpan, ...] = ()
    # What the `epoch` of its moments counts. A `position` is a place in a list, and its `stage` is that target's name.
    axis: Axis = "epoch"
    notes: tuple[str, ...] = ()  # what a reader of its report must know
    settings: dict[str, Any] = Field(default_factory=dict)  # of train.py
    versions: dict[str, str] = Field(default_factory=library_versions)
    wandb_id: str | None = None
    resumes: tuple[dict[str, Any], ...] = ()  # the epoch, trainer settings and versions of each later start

    @field_serializer("format")
    def _as_written(self, _: int) -> int:
        return FORMAT

    @property
    def is_from_train(self) -> bool:
        """Only then is it known what the model was fine-tuned on, so that its prompts can be called held out."""
        return bool(self.settings)

    def differs_only_in_seed(self, other: "About") -> bool:
        """A checksum that only one of the runs has recorded does not tell them apart."""
        checksums = "revision", "model_files", "start_adapter"
        pairs = [(getattr(self, name), getattr(other, name)) for name in checksums]
        return self._recipe == other._recipe and all(a == b for a, b in pairs if a is not None and b is not None)

    @property
    def _recipe(self) -> tuple[object, ...]:
        """A setting that is left empty is as good as one that an earlier release did not have."""
        given = {key: value for key, value in flatten(self.settings).items() if value is not None}
        settings = {
            key: value
            for key, value in given.items()
            if not is_under(key, ("seed", "probe.arithmetic", "effects.tasks", *FREE))
        }
        return settings, self.method, self.prompt_format, self.selections

    @property
    def every_n_steps(self) -> int | None:
        return self.settings["probe"]["every_n_steps"]

    @property
    def start_from(self) -> str | None:
        return self.settings.get("lora", {}).get("start_from")

    @property
    def tuning(self) -> str:
        """`lora`, `full` or `scratch`."""
        return self.settings.get("tuning", "lora")

    @property
    def keeps_its_start(self) -> bool:
        """Whether the model of epoch 0 is not the base model, and so has a checkpoint."""
        return bool(self.start_from) or self.tuning == "scratch"

    @property
    def data(self) -> DataSettings:
        return DataSettings.model_validate(self.settings.get("data", {}))

    def formats(self) -> Mapping[str, Format]:
        """Of each of the run's tasks."""
        return self.prompt_format.by_task(self.selections, self.data)

    def problems(self, trained: Collection[str] = ()) -> tuple[list[Problem], list[Problem]]:
        """Those that the run answers, and those that it probes."""
        return select(self.selections, trained, self.formats())

    def require_own(self, other: "About | None", epoch: float, expected: float, path: Path) -> None:
        """For a checkpoint in this run's folder, with its own description and epoch."""
        if other is None or other.wandb_id != self.wandb_id or epoch != expected:
            raise InputError(f"{path} is from another run or epoch. Move it out of the run folder.")

    def schedule(self, samples: pd.DataFrame) -> Schedule:
        """Of the run that this describes, which trains on these samples."""
        counts = samples["stage"].value_counts()
        stages = self.settings["curriculum"]["stages"]
        return Schedule([StageSize(s["name"], s["epochs"], int(counts[s["name"]]), s["batch_size"]) for s in stages])

    @classmethod
    def parse(cls, text: str | bytes, source: Path) -> Self:
        damage = ValueError, KeyError, AttributeError, TypeError, RecursionError
        with blaming(f"{source} is cut off, damaged or not from focality", *damage):
            fields = json.loads(text)
            newer = fields["format"] > FORMAT
            if fields["format"] == 1:
                fields = about_from_format_1(fields)
        if newer:
            raise NewerFormat(
                f"{source} has format {fields['format']}, and this release reads up to {FORMAT}. Upgrade focality."
            )
        with blaming(f"{source} is damaged or not from focality", ValidationError):
            return cls.model_validate(fields)
