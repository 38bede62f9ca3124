"""A run's tables, all in memory: what `focality.load_run` gives."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from focality.errors import InputError, require_choice
from focality.games.interactions import Interactions
from focality.models.route import Route
from focality.runs.about import About
from focality.runs.folder import RunFolder
from focality.runs.history import gap_notice
from focality.runs.raw_games import games_in
from focality.runs.schedule import Moment, moment_of
from focality.runs.tables import Tables


@dataclass(frozen=True, repr=False)
class Run(Tables):
    samples: pd.DataFrame
    about: About
    name: str
    path: Path
    moments: tuple[Moment, ...]  # that have tables
    gaps: tuple[Moment, ...] = ()  # the measurements that are missing or damaged
    routes: dict[str, Route] = field(default_factory=dict)  # of training and each measured step

    def games(self, epoch: float | None = None, task: str | None = None) -> dict[str, Interactions]:
        """Each probed prompt's game by its text, if the run kept them. By default they are the latest epoch's."""
        moment = self.moments[-1] if epoch is None else moment_of(epoch, self.moments, self.name)
        table = RunFolder(self.path).games(self.about, moment)
        if task is not None:
            require_choice("probed task", task, table["task"].unique().tolist())
            table = table[table["task"] == task]
        if table["prompt"].duplicated().any() and task is None:
            raise InputError("Some prompts are in several tasks. Name one with task=.")
        return games_in(table)

    def __repr__(self) -> str:
        return f"Run({self.name!r}, model={self.about.model!r}, epochs={self.accuracy['epoch'].max()})"


def load_run(path: str | Path) -> Run:
    """The tables of a run folder, which may still be training."""
    history = RunFolder(path).history()
    history.latest()  # refuses a run that has no tables
    measured = {moment: history.read(moment) for moment in history.moments}
    if gaps := tuple(moment for moment, tables in measured.items() if tables is None):
        warnings.warn(gap_notice(history.name, gaps), stacklevel=2)
    tables = Tables.concat([tables for tables in measured.values() if tables])
    return Run(
        **vars(tables),
        samples=history.samples,
        about=history.about,
        name=history.name,
        path=RunFolder(path).path.resolve(),
        moments=tuple(moment for moment, found in measured.items() if found),
        routes=RunFolder(path).routes(),
        gaps=gaps,
    )
