"""Saying which sequence a model read, and which token is explained."""

from typing import NamedTuple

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
    for row in _first(tables.controls, count).itertuples():
        tokens = (None if pd.isna(token) else token for token in (row.explained, row.contrast))
        found.append(Reading(row.task, row.sequence, explanation(*tokens)))
    unprobed = tables.accuracy[~tables.accuracy["task"].isin([reading.task for reading in found])]
    return found + [
        Reading(row.task, row.sequence, "only its continuation is graded") for row in _first(unprobed, 1).itertuples()
    ]


def _first(table: pd.DataFrame, count: int) -> pd.DataFrame:
    first = (
        table.dropna(subset="sequence").drop_duplicates(["task", "template"]).groupby("task", observed=True).head(count)
    )
    return first.sort_values("task", kind="stable")


def not_probed_notice(count: int, first_reason: str) -> str:
    return (
        f"{count:,} prompt(s) cannot be probed with this tokenizer, and get only their accuracy. First: {first_reason}"
    )
