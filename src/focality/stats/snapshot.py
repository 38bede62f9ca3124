"""One measurement, reduced to the little that curves and claims need of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from focality.games.focality import SHUFFLES, SUMMARIES, TYPES, BandSums, divide, summarise
from focality.runs.about import About
from focality.runs.tables import GROUPS, Tables
from focality.stats.intervals import Estimate, estimate

OUTCOMES = {"right": 1, "wrong": 0}


@dataclass(frozen=True)
class Probed:
    """One task's probed prompts."""

    prompts: pd.DataFrame  # template, roles, words; indexed by prompt
    bands: BandSums  # [prompts, BANDS, SUMMARIES]
    matched_bands: BandSums  # [prompts, BANDS, TYPES], matched for order
    null_by_band: np.ndarray  # [BANDS, TYPES, 2]: the least and the most R under shuffled roles
    null_by_layer: np.ndarray  # [layers, TYPES, 2]
    by_layer: Estimate  # [layers, SUMMARIES]
    matched_by_layer: Estimate  # [layers, TYPES]
    by_outcome: dict[str, Estimate]  # OUTCOMES: [layers, SUMMARIES]; empty if the task has no answers
    by_words: dict[int, Estimate]  # n: κ of the prompts of n words, [layers, n]


@dataclass(frozen=True)
class Snapshot:
    """Each field is by task."""

    answers: dict[str, pd.DataFrame]  # template, answer, majority, fact_trained, correct (0 or 1); indexed by prompt
    probed: dict[str, Probed]

    @classmethod
    def of(cls, tables: Tables, about: About) -> Self:
        answers = {}
        for task, rows in tables.accuracy.dropna(subset="answer").groupby("task", observed=True):
            columns = _by_prompt(rows)[["template", "answer", "majority", "fact_trained", "correct"]]
            answers[task] = columns.astype({"correct": float})
        probed = {}
        for task, controls in tables.controls.groupby("task", observed=True):
            probed[task] = _probed(tables.focality, controls, answers.get(task), about)
        return cls(answers, probed)


def _focality_arrays(
    focality: pd.DataFrame, controls: pd.DataFrame, layers: int, skip_first_layer: bool
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """For the prompts in `controls`: [prompts, layers, SUMMARIES], and by n, the [prompts, layers, n] κ."""
    words = _word_counts(controls)
    values = np.full((len(controls), layers, len(TYPES) + words.max()), np.nan)
    prompts = pd.Index(controls["prompt"].astype(str))
    for start in range(0, len(focality), 2**22):  # index arrays are several times the size of their rows
        rows = focality.iloc[start : start + 2**22]
        prompt = _positions(prompts, rows["prompt"])
        ours = prompt >= 0
        layer = rows["layer"].to_numpy()[ours] - 1
        group = _positions(pd.Index(GROUPS), rows["group"])[ours]
        values[prompt[ours], layer, group] = rows["value"].to_numpy()[ours]
    if skip_first_layer:
        values[:, 0] = np.nan

    summaries, orders = np.empty((len(controls), layers, len(SUMMARIES))), {}
    for n in np.unique(words).tolist():
        orders[n] = values[words == n, :, len(TYPES) : len(TYPES) + n]
        summaries[words == n] = summarise(values[words == n, :, : len(TYPES)], orders[n])
    return summaries, orders


def _probed(focality: pd.DataFrame, controls: pd.DataFrame, answers: pd.DataFrame | None, about: About) -> Probed:
    words = _word_counts(controls)
    prompts = _by_prompt(controls)[["template", "roles"]].assign(words=words)
    templates = prompts["template"].to_numpy()
    summaries, orders = _focality_arrays(focality, controls, about.layers, about.first_layer_is_blind)
    matched = np.stack(controls["matched"], dtype=np.float64).reshape(len(controls), about.layers, len(TYPES))
    shuffled = _mean_of_rows(controls["shuffled"]).reshape(about.layers, len(TYPES) * SHUFFLES)
    if about.first_layer_is_blind:
        matched[:, 0] = shuffled[0] = np.nan

    by_outcome = {}
    if answers is not None:
        correct = answers["correct"].reindex(prompts.index).to_numpy()
        for name, outcome in OUTCOMES.items():
            by_outcome[name] = estimate(np.where(correct[:, None, None] == outcome, summaries, np.nan), templates)
    return Probed(
        prompts=prompts,
        bands=BandSums.of(summaries),
        matched_bands=BandSums.of(matched),
        null_by_band=_extremes(BandSums.of(shuffled).means()),
        null_by_layer=_extremes(shuffled),
        by_layer=estimate(summaries, templates),
        matched_by_layer=estimate(matched, templates),
        by_outcome=by_outcome,
        by_words={n: estimate(values, templates[words == n]) for n, values in orders.items()},
    )


def _by_prompt(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.astype({"prompt": str, "template": str}).set_index("prompt")


def _word_counts(controls: pd.DataFrame) -> np.ndarray:
    return controls["roles"].str.count(" ").to_numpy() + 1


def _positions(index: pd.Index, column: pd.Series) -> np.ndarray:
    """Where each value of a categorical column is in the index, or -1."""
    return index.get_indexer(column.cat.categories)[column.cat.codes]


def _mean_of_rows(arrays: pd.Series) -> np.ndarray:
    """The mean of a column of arrays, skipping NaN, a thousand at a time."""
    sums = counts = np.zeros(len(arrays.iloc[0]))
    for start in range(0, len(arrays), 1000):
        block = np.stack(arrays.iloc[start : start + 1000], dtype=np.float32)
        known = ~np.isnan(block)
        sums = sums + block.sum(0, dtype=np.float64, where=known)
        counts = counts + known.sum(0)
    return divide(sums, counts)


def _extremes(shuffled: np.ndarray) -> np.ndarray:
    """[rows, TYPES × SHUFFLES] to the least and the most over the shuffles, [rows, TYPES, 2]."""
    by_shuffle = shuffled.reshape(len(shuffled), len(TYPES), SHUFFLES)
    return np.stack([by_shuffle.min(-1), by_shuffle.max(-1)], -1)
