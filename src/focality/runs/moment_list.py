"""moments.json: when another trainer's model was measured. A run of train.py has its schedule for that."""

import math
import sys
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from focality.errors import blaming
from focality.files import whole
from focality.runs.about import Axis
from focality.runs.schedule import Moment

ONLY_STAGE = "train"


class MomentList(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")  # an epoch is NaN until its length is known

    job: str  # a checksum of the prompts and the method
    measured: dict[str, tuple[str, int | float, int]] = {}  # moments in order, by the name of their tables' folder
    saved: dict[int, str] = {}  # for each step that the trainer saved or began at, a checksum of some of its weights

    @property
    def moments(self) -> dict[str, Moment]:
        return {name: Moment(*fields) for name, fields in self.measured.items()}

    @classmethod
    def read(cls, path: Path) -> Self:
        with blaming(f"{path} is missing, cut off or damaged", OSError, ValidationError):
            return cls.model_validate_json(path.read_bytes())

    def write(self, path: Path) -> None:
        with whole(path) as scratch:
            scratch.write_text(self.model_dump_json(indent=1), encoding="utf-8")


def trainer_moment(state: Mapping[str, Any]) -> Moment:
    """From the state of transformers' Trainer. For data without a length, its `epoch` is a share of all the steps."""
    step, epoch = int(state["global_step"]), state.get("epoch")
    if not step:
        return Moment(ONLY_STAGE, 0, 0)
    has_epochs = epoch is not None and state.get("num_train_epochs") != sys.maxsize
    return Moment(ONLY_STAGE, _whole_if_it_is(float(state["epoch"])) if has_epochs else math.nan, step)


def on_an_axis(moments: list[Moment]) -> tuple[Axis, list[Moment]]:
    """Epochs if they are all known and rise, or else steps if those do, or else places in the list.

    >>> on_an_axis([Moment("", math.nan, 0), Moment("", math.nan, 512)])
    ('step', [Moment(stage='', epoch=0, step=0), Moment(stage='', epoch=512, step=512)])
    """
    if _rise([moment.epoch for moment in moments]):
        return "epoch", [moment._replace(epoch=_whole_if_it_is(moment.epoch)) for moment in moments]
    if _rise([moment.step for moment in moments]):
        return "step", [moment._replace(epoch=moment.step) for moment in moments]
    return "position", [Moment(moment.stage, place, place) for place, moment in enumerate(moments)]


def _rise(values: list[float]) -> bool:
    return not any(map(math.isnan, values)) and all(a < b for a, b in pairwise(values))


def _whole_if_it_is(epoch: float) -> float:
    return int(epoch) if epoch % 1 == 0 else epoch
