"""The measurements of a run or a model, read one at a time so that a long run is never in memory whole."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from focality.errors import InputError
from focality.runs.about import About
from focality.runs.schedule import Moment
from focality.runs.tables import Tables


@dataclass(frozen=True)
class History:
    name: str
    about: About
    samples: pd.DataFrame  # what it was trained on
    moments: Sequence[Moment]  # in order
    read: Callable[[Moment], Tables | None]  # None for a gap: a moment whose tables are missing or damaged

    @classmethod
    def of(cls, name: str, about: About, samples: pd.DataFrame, measured: Mapping[Moment, Tables]) -> Self:
        return cls(name, about, samples, list(measured), measured.get)

    def __iter__(self) -> Iterator[Tables]:
        return filter(None, map(self.read, self.moments))

    def latest(self) -> Tables:
        for tables in filter(None, map(self.read, reversed(self.moments))):
            return tables
        raise InputError(f"The run {self.name} has not measured anything yet, or all its tables are damaged.")

    def on_prompts(self, answered: Collection[str], probed: Collection[str]) -> Self:
        def read(moment: Moment) -> Tables | None:
            tables = self.read(moment)
            return tables and tables.on_prompts(answered, probed)

        return replace(self, read=read)


def gap_notice(name: str, gaps: Sequence[Moment]) -> str:
    epochs = ", ".join(f"{moment.epoch:.4g}" for moment in gaps[:10]) + ", ..." * (len(gaps) > 10)
    return (
        f"The run {name} has a gap: the tables of epoch {epochs} are missing or damaged. "
        "train.py with resume= measures again every epoch that has a checkpoint."
    )
