"""Where a `Tracker` keeps its measurements: in memory and the trainer's checkpoints, or in a run folder."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import pandas as pd
from torch import nn

from focality.errors import InputError
from focality.measure.cache import Cache
from focality.models.route import Route
from focality.models.whole_weights import learnt_by
from focality.runs.about import About
from focality.runs.checkpoint import bytes_to_tensor
from focality.runs.folder import RunFolder
from focality.runs.frames import from_parquet, to_parquet
from focality.runs.moment_list import ONLY_STAGE
from focality.runs.schedule import Moment, Schedule
from focality.runs.tables import NAMES, Tables
from focality.team import Team
from focality.terminal import say
from focality.training.log_keys import STAGE


class Record(ABC):
    """Every process calls each method."""

    @abstractmethod
    def has(self, moment: Moment) -> bool: ...

    @abstractmethod
    def add(self, moment: Moment, tables: Tables, route: Route | None, games: pd.DataFrame | None) -> None: ...

    @abstractmethod
    def tables(self) -> Tables: ...

    def begin(self, model: nn.Module, step: int, job: str, describe: Callable[[], About]) -> None:  # noqa: B027
        """Training starts or goes on from this step. `job` is a checksum of what is measured."""

    def note_saved(self, model: nn.Module, step: int) -> None:  # noqa: B027
        """The trainer has saved a checkpoint, from which it may be resumed."""

    def end(self) -> None:  # noqa: B027
        pass

    def moment(self, epoch: float, step: int) -> Moment:
        return Moment(ONLY_STAGE, epoch, step)

    def labels(self, moment: Moment) -> dict[str, float]:
        """What to log with a measurement's own values."""
        return {}

    def cache(self, model: nn.Module) -> tuple[str, Cache]:
        """The model's fingerprint, and where a measurement in progress is kept under it."""
        return "", Cache()

    def correct_epoch(self, step: int, epoch: float) -> None:  # noqa: B027
        """For a measurement that was made before the length of its epoch was known, if this record has it."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        pass


def is_the_latest(moment: Moment, latest: Moment | None) -> bool:
    """No earlier one counts, since another fit may count from 0 again."""
    if latest is None or latest.step != moment.step:
        return False
    # Lightning counts no steps of an optimizer that is used behind its back. Each epoch is still measured.
    return moment.epoch % 1 != 0 or latest.epoch == moment.epoch


class MemoryRecord(Record):
    """Tables are held as Parquet in tensors, which is small and which any checkpoint can hold."""

    def __init__(self) -> None:
        self._entries: list[dict[str, Any]] = []

    def begin(self, model: nn.Module, step: int, job: str, describe: Callable[[], About]) -> None:
        while step and self._entries and self._entries[-1]["step"] > step:
            self._entries.pop()
        if step and not self._entries:
            say(f"The probe's tables begin at step {step}. With an output_dir, a resumed job keeps the earlier ones.")

    def has(self, moment: Moment) -> bool:
        return is_the_latest(moment, _moment_of(self._entries[-1]) if self._entries else None)

    def add(self, moment: Moment, tables: Tables, route: Route | None, games: pd.DataFrame | None) -> None:
        self._entries.append(moment._asdict() | {n: bytes_to_tensor(to_parquet(getattr(tables, n))) for n in NAMES})

    def tables(self) -> Tables:
        if not self._entries:
            raise InputError("Nothing has been measured yet.")
        parts = []
        for entry in self._entries:
            tables = Tables(**{name: from_parquet(entry[name].cpu().numpy().tobytes()) for name in NAMES})
            parts.append(tables.at(_moment_of(entry)))
        return Tables.concat(parts)

    def correct_epoch(self, step: int, epoch: float) -> None:
        if entries := [entry for entry in self._entries if entry["step"] == step]:
            entries[-1]["epoch"] = epoch

    def state_dict(self) -> dict[str, Any]:
        return {"entries": [dict(entry) for entry in self._entries]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._entries = state.get("entries", [])  # there are none if that callback had an output_dir


def _moment_of(entry: dict[str, Any]) -> Moment:
    return Moment(*(entry[name] for name in Moment._fields))


class FolderRecord(Record):
    """Only the first process touches the folder."""

    def __init__(self, folder: RunFolder, about: About, schedule: Schedule) -> None:
        self._folder, self._run, self._schedule = folder, about.wandb_id, schedule

    def has(self, moment: Moment) -> bool:
        return Team.everyone().from_first(self._folder.measurement(moment.step).exists)

    def add(self, moment: Moment, tables: Tables, route: Route | None, games: pd.DataFrame | None) -> None:
        if Team.everyone().rank:
            return
        if route:
            self._folder.note_route(f"step {moment.step}", route)
        tables.write(self._folder.measurement(moment.step), self._run, games)
        # A resumed run trains its last epoch again, and then finds that epoch's measurements in the cache.
        if moment.epoch % 1 == 0 and moment.step == self._folder.measured_steps()[-1]:
            for entry in self._folder.unfinished.glob("*.npz"):
                entry.unlink()

    def tables(self) -> Tables:
        return Tables.concat(list(self._folder.history()))

    def moment(self, epoch: float, step: int) -> Moment:
        return Moment(self._schedule.stages[self._schedule.stage_index(epoch)].name, epoch, step)

    def labels(self, moment: Moment) -> dict[str, float]:
        return {STAGE: self._schedule.stage_index(moment.epoch) + 1}

    def cache(self, model: nn.Module) -> tuple[str, Cache]:
        return learnt_by(model.model).fingerprint, Cache(self._folder.unfinished)  # the base model never changes
