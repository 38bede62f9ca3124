"""One measurement's tables as arrays, with a value for each prompt, layer and group."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from focality.games.answer_effects import EFFECT_GROUPS, PARTS
from focality.games.focality import summarise
from focality.games.roles import ORDER_SUMMARIES, types_among
from focality.runs.tables import Tables, groups_of

FOCALITY, EFFECTS = "focality", "effects"


class PromptValues(NamedTuple):
    """Of one task."""

    task: str
    prompts: pd.DataFrame  # with their templates; indexed by prompt
    groups: tuple[str, ...]
    values: np.ndarray  # [prompts, layers, groups]
    orders: dict[int, np.ndarray]  # for focality, by n: κ of the prompts of n words, [prompts, layers, n]


def by_prompt(rows: pd.DataFrame, *names: str) -> pd.DataFrame:
    """The template and these columns."""
    columns = {"template": rows["template"].astype(str).array} | {name: rows[name].array for name in names}
    return pd.DataFrame(columns, pd.Index(rows["prompt"].astype(str)))


def effect_values(tables: Tables) -> Iterator[PromptValues]:
    """Without the prompts that have none. A part that only some prompts lack is 0 for them, so the means add up."""
    has_values = tables.effects[(tables.effects["group"] == "total") & (tables.effects["layer"] == 1)].dropna()
    for task, rows in has_values.groupby("task", observed=True):
        prompts = by_prompt(rows)
        values = _array(tables.effects, task, prompts.index, tables.effects["layer"].max(), EFFECT_GROUPS)
        for part in np.moveaxis(values, -1, 0)[: len(PARTS)]:
            part[np.isnan(part) & ~np.isnan(part).all()] = 0
        yield PromptValues(task, prompts, EFFECT_GROUPS, values, {})


def focality_values(tables: Tables, first_layer_is_blind: bool) -> Iterator[PromptValues]:
    """R of each type, and low- and high-order κ."""
    layers = tables.focality["layer"].max()
    for task, controls in tables.controls.groupby("task", observed=True):
        words = controls["roles"].str.count(" ").to_numpy() + 1
        prompts = by_prompt(controls, "roles").assign(words=words)
        types = types_among(roles.split() for roles in controls["roles"].unique())
        values = _array(tables.focality, task, prompts.index, layers, groups_of(types, words.max()))
        if first_layer_is_blind:
            values[:, 0] = np.nan

        summaries, orders = np.empty((len(controls), layers, len(types) + len(ORDER_SUMMARIES))), {}
        for n in np.unique(words).tolist():
            orders[n] = values[words == n, :, len(types) : len(types) + n]
            summaries[words == n] = summarise(values[words == n, :, : len(types)], orders[n])
        del values  # the largest array, which the caller need not wait beside
        yield PromptValues(task, prompts, (*types, *ORDER_SUMMARIES), summaries, orders)


def _array(
    table: pd.DataFrame, task: str, prompts: pd.Index, layers: int, groups: list[str] | tuple[str, ...]
) -> np.ndarray:
    values = np.full((len(prompts), layers, len(groups)), np.nan)
    for start in range(0, len(table), 2**22):  # index arrays are several times the size of their rows
        rows = table.iloc[start : start + 2**22]
        prompt = _positions(prompts, rows["prompt"])
        ours = (prompt >= 0) & (rows["task"] == task).to_numpy()  # tasks may share a text
        layer = rows["layer"].to_numpy()[ours] - 1
        group = _positions(pd.Index(groups), rows["group"])[ours]
        values[prompt[ours], layer, group] = rows["value"].to_numpy()[ours]
    return values


def _positions(index: pd.Index, column: pd.Series) -> np.ndarray:
    """Where each value of a categorical column is in the index, or -1."""
    return index.get_indexer(column.cat.categories)[column.cat.codes]
