"""Saying which sequence a model read, and which token is explained."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from focality.runs.tables import Tables

_SHOWN = 300  # characters of a sequence on the terminal


class Reading(NamedTuple):
    task: str
    sequence: str
    explained: str  # in words

    def __str__(self) -> str:
        sequence = self.sequence
        if len(sequence) > _SHOWN:
            return f"reads {sequence[: _SHOWN // 4]!r} ... {sequence[-3 * _SHOWN // 4 :]!r}, and {self.explained}"
        return f"reads {sequence!r}, and {self.explained}"


def explanation(target: str | None, contrast: str | None) -> str:
    """
    >>> explanation(" Paris", " Rome")
    "the probe explains the token ' Paris' against ' Rome'"
    """
    if target is None:
        return "the probe explains the features of its last token"
    return f"the probe explains the token {target!r}" + ("" if contrast is None else f" against {contrast!r}")


def readings(tables: Tables, count: int = 1) -> list[Reading]:
    """For each task, the first prompt of so many of its probed templates, or else the first that was answered."""
    found: list[Reading] = []
    for task, sequence, target, contrast in _first(tables.controls, count, "explained", "contrast"):
        found.append(Reading(task, sequence, explanation(target, contrast)))
    probed = {reading.task for reading in found}
    for task, sequence in _first(tables.accuracy, 1):
        if task not in probed:
            found.append(Reading(task, sequence, "only its continuation is graded"))
    return found


def _first(table: pd.DataFrame, count: int, *columns: str) -> Iterator[list[Any]]:
    """The task, the sequence and these columns, task by task. A run of format 1 has no sequences."""
    tasks, templates = (table[name].cat.codes.to_numpy() for name in ("task", "template"))
    for task in pd.unique(tasks):
        rows = np.flatnonzero(tasks == task)
        starts = np.sort(np.unique(templates[rows], return_index=True)[1])
        for row in rows[starts[:count]]:
            values = [table[name].iloc[row] for name in ("task", "sequence", *columns)]
            if not pd.isna(values[1]):
                yield [None if pd.isna(value) else value for value in values]


def not_probed_notice(count: int, first_reason: str) -> str:
    return (
        f"{count:,} prompt(s) cannot be probed with this tokenizer, and get only their accuracy. First: {first_reason}"
    )
