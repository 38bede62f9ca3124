"""The tidy tables that training and analysis both write: a row for each prompt."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from focality.files import whole
from focality.games.focality import TYPES, Profile
from focality.probe.method import Method
from focality.runs.frames import categorical, concat, labelled, read_table, to_parquet
from focality.runs.schedule import Moment
from focality.tasks.answers import first_number, is_correct
from focality.tasks.task import Problem
from focality.tasks.words import MAX_PLAYERS

NAMES = ("accuracy", "focality", "controls")
GROUPS = (*TYPES, *(f"order_{m}" for m in range(1, MAX_PLAYERS + 1)))


@dataclass(frozen=True)
class Tables:
    accuracy: pd.DataFrame
    focality: pd.DataFrame
    controls: pd.DataFrame

    @classmethod
    def concat(cls, parts: Sequence["Tables"]) -> Self:
        return cls(*(concat([getattr(part, name) for part in parts]) for name in NAMES))

    @classmethod
    def read(cls, folder: Path, run: str | None = None) -> Self:
        return cls(*(read_table(folder / f"{name}.parquet", run) for name in NAMES))

    def write(self, folder: Path, run: str | None) -> None:
        with whole(folder) as scratch:
            scratch.mkdir()
            for name in NAMES:
                (scratch / f"{name}.parquet").write_bytes(to_parquet(getattr(self, name), run))

    def at(self, moment: Moment) -> "Tables":
        return Tables(*(labelled(getattr(self, name), **moment._asdict()) for name in NAMES))

    def on_prompts(self, answered: Collection[str], probed: Collection[str]) -> "Tables":
        return Tables(_only(self.accuracy, answered), _only(self.focality, probed), _only(self.controls, probed))


def _only(table: pd.DataFrame, prompts: Collection[str]) -> pd.DataFrame:
    return table[table["prompt"].isin(prompts)]


def _numbers(values: Sequence[Any]) -> np.ndarray:
    whole_numbers = all(isinstance(value, int) and abs(value) < 2**63 for value in values)
    return np.array([np.nan if v is None else v for v in values], np.int64 if whole_numbers else np.float64)


def _identity(problems: Sequence[Problem]) -> dict[str, pd.Categorical]:
    """The columns that say which problem a row is about."""
    return {
        "task": categorical([problem.task for problem in problems]),
        "template": categorical([problem.template for problem in problems]),
        "prompt": categorical([problem.text for problem in problems]),
    }


def samples_table(stages: Mapping[str, Sequence[Problem]]) -> pd.DataFrame:
    problems = [problem for stage in stages.values() for problem in stage]
    return pd.DataFrame(
        {
            "stage": categorical([name for name, stage in stages.items() for _ in stage]),
            **_identity(problems),
            "answer": _numbers([problem.answer for problem in problems]),
            "fact": categorical([problem.fact for problem in problems]),
        }
    )


def _flags(values: Sequence[bool | None]) -> Any:
    return pd.array(values, "boolean") if None in values else np.array(values, bool)


def accuracy_table(
    problems: Sequence[Problem], continuations: Sequence[str], trained_facts: Collection[str] = ()
) -> pd.DataFrame:
    correct = [
        None if p.answer is None else is_correct(c, p.answer) for p, c in zip(problems, continuations, strict=True)
    ]
    return pd.DataFrame(
        {
            **_identity(problems),
            "answer": _numbers([problem.answer for problem in problems]),
            "prediction": _numbers([first_number(text) for text in continuations]),
            "correct": _flags(correct),
            "continuation": pd.array(continuations, "str"),
            "majority": _numbers([problem.majority for problem in problems]),
            "fact": categorical([problem.fact for problem in problems]),
            "fact_trained": _flags([p.fact in trained_facts if p.fact else None for p in problems]),
        }
    )


def focality_table(problems: Sequence[Problem], profiles: Sequence[Profile], method: Method) -> pd.DataFrame:
    """A row for each prompt, layer and group."""
    sizes = [len(profile.focality) for profile in profiles]
    layers, groups = [np.empty(0, np.int16)], [np.empty(0, np.int16)]
    for problem, size in zip(problems, sizes, strict=True):
        layer, group = np.divmod(np.arange(size, dtype=np.int16), len(TYPES) + len(problem.prompt.players))
        layers.append(layer + 1)
        groups.append(group)
    group_codes = np.concatenate(groups)
    columns = {name: column.repeat(sizes) for name, column in _identity(problems).items()} | {
        "layer": np.concatenate(layers),
        "group": pd.Categorical.from_codes(group_codes, pd.Index(GROUPS[: group_codes.max(initial=-1) + 1], "str")),
        "value": np.concatenate([[], *(profile.focality for profile in profiles)]),
    }
    return _with_method(pd.DataFrame(columns, copy=False), method)


def controls_table(problems: Sequence[Problem], profiles: Sequence[Profile], method: Method) -> pd.DataFrame:
    """A row for each prompt, with what the controls need of its interactions."""
    arrays = pd.DataFrame(profiles, columns=Profile._fields).drop(columns="focality")
    roles = pd.array([" ".join(problem.prompt.roles) for problem in problems], "str")
    return _with_method(pd.DataFrame(_identity(problems) | {"roles": roles}).join(arrays), method)


def _with_method(table: pd.DataFrame, method: Method) -> pd.DataFrame:
    labels = {"tap": method.tap, "score": method.score, "mask": method.mask_name}
    return labelled(table, **labels)[[*table, *labels]]
