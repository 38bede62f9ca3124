"""One measurement, reduced to the little that curves and claims need of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from focality.games.focality import SHUFFLES, BandSums, divide, summarise
from focality.games.roles import ORDER_SUMMARIES, Typology, types_among
from focality.runs.about import About
from focality.runs.readings import Reading, readings
from focality.runs.tables import Tables, groups_of
from focality.stats.intervals import Estimate, estimate
from focality.tasks.answers import CUT

OUTCOMES = {"right": 1, "wrong": 0}
READINGS = 3


@dataclass(frozen=True)
class Probed:
    """One task's probed prompts."""

    prompts: pd.DataFrame  # template, roles, words; indexed by prompt
    types: tuple[str, ...]  # that any of them has
    bands: BandSums  # [prompts, BANDS, summaries]
    matched_bands: BandSums  # [prompts, BANDS, types], matched for order
    null_by_band: np.ndarray  # [BANDS, types, 2]: the least and the most R under shuffled roles
    null_by_layer: np.ndarray  # [layers, types, 2]
    by_layer: Estimate  # [layers, summaries]
    matched_by_layer: Estimate  # [layers, types]
    by_outcome: dict[str, Estimate]  # OUTCOMES: [layers, summaries]; empty if the task has no answers
    by_words: dict[int, Estimate]  # n: κ of the prompts of n words, [layers, n]

    @property
    def summaries(self) -> tuple[str, ...]:
        return *self.types, *ORDER_SUMMARIES


@dataclass(frozen=True)
class Snapshot:
    """`answers` and `probed` are by task."""

    answers: dict[str, pd.DataFrame]  # template, majority_is_right, fact_trained, correct (0 or 1); indexed by prompt
    probed: dict[str, Probed]
    readings: list[Reading]  # a few for each task
    not_probed: dict[str, str]  # by prompt, the reason
    cut_off: int  # continuations that were stopped before their answer had ended

    @classmethod
    def of(cls, tables: Tables, about: About) -> Self:
        answers = {}
        for task, rows in tables.accuracy.dropna(subset="answer").groupby("task", observed=True):
            columns = _by_prompt(rows, "fact_trained", "correct").astype({"correct": float})
            is_majority = (rows["answer"] == rows["majority"]).to_numpy(bool, na_value=False)
            answers[task] = columns.assign(majority_is_right=is_majority)
        probed = {}
        for task, controls in tables.controls.groupby("task", observed=True):
            probed[task] = _probed(tables.focality, controls, answers.get(task), about)
        left_out = tables.accuracy.dropna(subset="not_probed")
        reasons = dict(zip(left_out["prompt"], left_out["not_probed"], strict=True))
        cut_off = int(tables.accuracy["continuation"].str.endswith(CUT).sum())
        return cls(answers, probed, readings(tables, READINGS), reasons, cut_off)


def _focality_arrays(
    focality: pd.DataFrame, controls: pd.DataFrame, types: tuple[str, ...], layers: int, skip_first_layer: bool
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """For one task's `controls`: [prompts, layers, summaries], and by n, the [prompts, layers, n] κ."""
    words = _word_counts(controls)
    values = np.full((len(controls), layers, len(types) + words.max()), np.nan)
    prompts = pd.Index(controls["prompt"].astype(str))
    for start in range(0, len(focality), 2**22):  # index arrays are several times the size of their rows
        rows = focality.iloc[start : start + 2**22]
        prompt = _positions(prompts, rows["prompt"])
        ours = (prompt >= 0) & (rows["task"] == controls["task"].iloc[0]).to_numpy()  # tasks may share a text
        layer = rows["layer"].to_numpy()[ours] - 1
        group = _positions(pd.Index(groups_of(types, words.max())), rows["group"])[ours]
        values[prompt[ours], layer, group] = rows["value"].to_numpy()[ours]
    if skip_first_layer:
        values[:, 0] = np.nan

    summaries, orders = np.empty((len(controls), layers, len(types) + len(ORDER_SUMMARIES))), {}
    for n in np.unique(words).tolist():
        orders[n] = values[words == n, :, len(types) : len(types) + n]
        summaries[words == n] = summarise(values[words == n, :, : len(types)], orders[n])
    return summaries, orders


def _probed(focality: pd.DataFrame, controls: pd.DataFrame, answers: pd.DataFrame | None, about: About) -> Probed:
    words = _word_counts(controls)
    prompts = _by_prompt(controls, "roles").assign(words=words)
    templates = prompts["template"].to_numpy()
    types = types_among(roles.split() for roles in controls["roles"].unique())
    summaries, orders = _focality_arrays(focality, controls, types, about.layers, about.first_layer_is_blind)
    matched, shuffled = _control_arrays(controls, types, about.layers)
    if about.first_layer_is_blind:
        matched[:, 0] = shuffled[0] = np.nan

    by_outcome = {}
    if answers is not None:
        correct = answers["correct"].reindex(prompts.index).to_numpy()
        for name, outcome in OUTCOMES.items():
            by_outcome[name] = estimate(np.where(correct[:, None, None] == outcome, summaries, np.nan), templates)
    return Probed(
        prompts=prompts,
        types=types,
        bands=BandSums.of(summaries),
        matched_bands=BandSums.of(matched),
        null_by_band=_extremes(BandSums.of(shuffled).means()),
        null_by_layer=_extremes(shuffled),
        by_layer=estimate(summaries, templates),
        matched_by_layer=estimate(matched, templates),
        by_outcome=by_outcome,
        by_words={n: estimate(values, templates[words == n]) for n, values in orders.items()},
    )


def _by_prompt(rows: pd.DataFrame, *names: str) -> pd.DataFrame:
    """The template and these columns."""
    columns = {"template": rows["template"].astype(str).array} | {name: rows[name].array for name in names}
    return pd.DataFrame(columns, pd.Index(rows["prompt"].astype(str)))


def _word_counts(controls: pd.DataFrame) -> np.ndarray:
    return controls["roles"].str.count(" ").to_numpy() + 1


def _positions(index: pd.Index, column: pd.Series) -> np.ndarray:
    """Where each value of a categorical column is in the index, or -1."""
    return index.get_indexer(column.cat.categories)[column.cat.codes]


def _control_arrays(controls: pd.DataFrame, types: tuple[str, ...], layers: int) -> tuple[np.ndarray, np.ndarray]:
    """R matched for order, [prompts, layers, types], and the mean R of each shuffle, [layers, types × SHUFFLES]."""
    matched = np.full((len(controls), layers, len(types)), np.nan)
    sums, counts = np.zeros((2, layers, len(types), SHUFFLES))
    all_matched, all_shuffled = controls["matched"].to_numpy(), controls["shuffled"].to_numpy()
    for roles, rows in controls.groupby("roles", sort=False).indices.items():
        own = np.array([types.index(name) for name in Typology.of(roles.split()).types])
        for some in np.array_split(rows, -(-len(rows) // 1000)):
            matched[np.ix_(some, np.arange(layers), own)] = np.stack(all_matched[some]).reshape(len(some), layers, -1)
            block = np.stack(all_shuffled[some], dtype=np.float32).reshape(len(some), layers, -1, SHUFFLES)
            known = ~np.isnan(block)
            sums[:, own] += block.sum(0, dtype=np.float64, where=known)
            counts[:, own] += known.sum(0)
    return matched, divide(sums, counts).reshape(layers, -1)


def _extremes(shuffled: np.ndarray) -> np.ndarray:
    """[rows, types × SHUFFLES] to the least and the most over the shuffles, [rows, types, 2]."""
    by_shuffle = shuffled.reshape(len(shuffled), -1, SHUFFLES)
    return np.stack([by_shuffle.min(-1), by_shuffle.max(-1)], -1)
