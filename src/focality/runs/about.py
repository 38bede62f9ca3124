"""What is needed to understand a set of tables without the model that gave them."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, Field, ValidationError

from focality.errors import InputError, blaming
from focality.probe.method import Method
from focality.runs.dotted import FREE, flatten, is_under
from focality.tasks.sampling import Selection
from focality.tasks.task import Checked

FORMAT = 1
_LIBRARIES = ("focality", "torch", "transformers", "tokenizers", "peft", "lightning", "torchmetrics", "numpy", "pandas")


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


class Span(Checked):
    """A stage of the curriculum: it starts from the model of epoch `start` and gives that of epoch `end`."""

    name: str
    mix: dict[str, float]  # task: share of that task's samples
    start: int
    end: int


class About(Checked):
    model_config = ConfigDict(extra="ignore")  # a later release may add a field without a new format

    format: int = FORMAT
    model: str
    revision: str | None
    method: Method
    mask_token: str  # what `method.mask` came to for this model
    layers: int
    first_layer_is_blind: bool
    untuned: bool = False  # the model as published, with no adapter
    selections: tuple[Selection, ...] = ()
    stages: tuple[Span, ...] = ()
    settings: dict[str, Any] = Field(default_factory=dict)
    versions: dict[str, str] = Field(default_factory=library_versions)
    wandb_id: str | None = None
    resumes: tuple[dict[str, Any], ...] = ()  # the epoch, trainer settings and versions of each later start

    @property
    def recipe(self) -> tuple[object, ...]:
        """What runs must share to differ only in seed."""
        settings = {key: value for key, value in flatten(self.settings).items() if not is_under(key, ("seed", *FREE))}
        return settings, self.revision, self.method, self.selections

    @classmethod
    def parse(cls, text: str | bytes, source: Path) -> Self:
        with blaming(f"{source} is cut off, damaged or not from focality", ValueError, KeyError, TypeError):
            fields = json.loads(text)
            newer = fields["format"] > FORMAT
        if newer:
            raise InputError(
                f"{source} has format {fields['format']}, and this release reads up to {FORMAT}. Upgrade focality."
            )
        with blaming(f"{source} is damaged or not from focality", ValidationError):
            return cls.model_validate(fields)
