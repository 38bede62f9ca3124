"""The tidy tables that training and analysis both write: a row for each prompt."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from focality.errors import blaming
from focality.files import whole
from focality.games.focality import TYPES
from focality.games.interactions import Interactions
from focality.probe.method import Method
from focality.tasks.answers import first_number, is_correct
from focality.tasks.task import Problem
from focality.tasks.words import MAX_PLAYERS

GROUPS = (*TYPES, *(f"order_{m}" for m in range(1, MAX_PLAYERS + 1)))


class Moment(NamedTuple):
    """When a model was measured. Epoch 0 is before training, and the count runs on through the stages."""

    stage: str = ""
    epoch: float = 0  # a whole number, except inside an epoch
    step: int = 0


def _text(values: Sequence[str]) -> pd.Categorical:
    """Text repeats over millions of rows, so it is categorical; the categories keep their first order."""
    return pd.Categorical(values, pd.Index(list(dict.fromkeys(values)), dtype="str"))


def _numbers(values: Sequence[Any]) -> np.ndarray:
    whole_numbers = all(isinstance(value, int) and abs(value) < 2**63 for value in values)
    return np.array([np.nan if v is None else v for v in values], np.int64 if whole_numbers else np.float64)


def _about(problems: Sequence[Problem]) -> dict[str, pd.Categorical]:
    return {
        "task": _text([problem.task for problem in problems]),
        "template": _text([problem.template for problem in problems]),
        "prompt": _text([problem.text for problem in problems]),
    }


def labelled(table: pd.DataFrame, **labels: Any) -> pd.DataFrame:
    """The table with constant columns before its own."""
    first = np.zeros(len(table), np.int8)
    columns = {k: _text([v])[first] if isinstance(v, str) else np.full(len(table), v) for k, v in labels.items()}
    return pd.concat([pd.DataFrame(columns, table.index), table.drop(columns=list(labels), errors="ignore")], axis=1)


def concat(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Like pandas' own, which would turn categorical columns with unlike categories into text."""
    if not (filled := [table for table in tables if len(table)]):
        return tables[0]
    return pd.DataFrame(
        {
            name: union_categoricals([table[name] for table in filled])
            if isinstance(dtype, pd.CategoricalDtype)
            else pd.concat([table[name] for table in filled], ignore_index=True)
            for name, dtype in filled[0].dtypes.items()
        },
        copy=False,
    )


def read_table(path: Path) -> pd.DataFrame:
    with blaming(f"The table {path} is missing, cut off or damaged", OSError, ValueError):
        return pd.read_parquet(path)


def samples_table(stages: Mapping[str, Sequence[Problem]]) -> pd.DataFrame:
    problems = [problem for stage in stages.values() for problem in stage]
    return pd.DataFrame(
        {
            "stage": _text([name for name, stage in stages.items() for _ in stage]),
            **_about(problems),
            "answer": _numbers([problem.answer for problem in problems]),
            "fact": _text([problem.fact for problem in problems]),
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
            **_about(problems),
            "answer": _numbers([problem.answer for problem in problems]),
            "prediction": _numbers([first_number(text) for text in continuations]),
            "correct": _flags(correct),
            "continuation": pd.array(continuations, "str"),
            "majority": _numbers([problem.majority for problem in problems]),
            "fact": _text([problem.fact for problem in problems]),
            "fact_trained": _flags([p.fact in trained_facts if p.fact else None for p in problems]),
        }
    )


def probe_tables(
    problems: Sequence[Problem], games: Sequence[Interactions], method: Method
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The focality table, and what the controls need of the interactions, which are too large to keep."""
    values, controls = [], []
    for game in games:
        strengths = game.strengths
        values.append(np.hstack([strengths.by_type(), strengths.by_order()]))  # [layers, groups]
        controls.append(
            (
                " ".join(game.roles),
                strengths.by_type_and_order().astype(np.float32).ravel(),
                strengths.matched().astype(np.float32).ravel(),
                strengths.shuffled().astype(np.float16).ravel(),
            )
        )
    about = pd.DataFrame(_about(problems))
    layer, group = np.hstack(
        [np.empty((2, 0), np.int16), *(np.indices(v.shape, np.int16).reshape(2, -1) for v in values)]
    )
    focality = about.loc[about.index.repeat([v.size for v in values])].reset_index(drop=True)
    focality = focality.assign(
        layer=layer + 1,
        group=pd.Categorical.from_codes(group, pd.Index(GROUPS, dtype="str")).remove_unused_categories(),
        value=np.concatenate([[], *(v.ravel() for v in values)]),
    )
    extras = pd.DataFrame(controls, columns=["roles", "by_type_and_order", "matched", "shuffled"])
    labels = {"tap": method.tap, "score": method.score, "mask": method.mask_name}
    focality, extras = (labelled(table, **labels)[[*table, *labels]] for table in (focality, about.join(extras)))
    return focality, extras


@dataclass(frozen=True)
class Tables:
    accuracy: pd.DataFrame
    focality: pd.DataFrame
    controls: pd.DataFrame

    @classmethod
    def concat(cls, parts: Sequence["Tables"]) -> Self:
        return cls(*(concat([getattr(part, name) for part in parts]) for name in NAMES))

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(*(read_table(folder / f"{name}.parquet") for name in NAMES))

    def write(self, folder: Path) -> None:
        with whole(folder) as scratch:
            scratch.mkdir()
            for name in NAMES:
                getattr(self, name).to_parquet(scratch / f"{name}.parquet", index=False)

    def at(self, moment: Moment) -> "Tables":
        return Tables(*(labelled(getattr(self, name), **moment._asdict()) for name in NAMES))


NAMES = ("accuracy", "focality", "controls")
