"""One measurement, reduced to the little that curves and claims need of it."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from focality.games.focality import SHUFFLES, BandSums, divide
from focality.games.roles import ORDER_SUMMARIES, Typology
from focality.runs.about import About
from focality.runs.frames import answer_texts
from focality.runs.readings import Reading, readings
from focality.runs.tables import Tables
from focality.stats.intervals import Estimate, estimate
from focality.stats.onset import onset
from focality.stats.prompt_values import PromptValues, by_prompt, effect_values, focality_values
from focality.tasks.answers import CUT

OUTCOMES = {"right": 1, "wrong": 0}
READINGS = COMMON_ANSWERS = 3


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
class Effects:
    """One task's answer effects."""

    prompts: pd.DataFrame  # template; indexed by prompt
    bands: BandSums  # [prompts, BANDS, EFFECT_GROUPS]
    inner_bands: BandSums  # without the last layer
    by_layer: Estimate  # [layers, EFFECT_GROUPS]
    onset: Estimate
    without_operation: int  # prompts whose wording has only one


@dataclass(frozen=True)
class Snapshot:
    """The first four are by task."""

    answers: dict[str, pd.DataFrame]  # by prompt: template, operation, grid, fact_trained, correct, majority_is_right
    mistakes: dict[str, pd.DataFrame]
    effects: dict[str, Effects]
    probed: dict[str, Probed]
    readings: list[Reading]  # a few for each task
    not_probed: dict[str, str]  # by prompt, the reason
    groupings: list[str]  # the players of each prompt that was grouped
    no_effects: dict[str, int]  # by reason, how many prompts
    cut_off: int  # continuations that were stopped before their answer had ended

    @classmethod
    def of(cls, tables: Tables, about: About) -> Self:
        answers, mistakes = {}, {}
        for task, rows in tables.accuracy.dropna(subset="answer").groupby("task", observed=True):
            columns = by_prompt(rows, "operation", "grid", "fact_trained", "correct").astype({"correct": float})
            is_majority = (rows["answer"] == rows["majority"]).to_numpy(bool, na_value=False)
            answers[task] = columns.assign(majority_is_right=is_majority)
            mistakes[task] = _mistakes(rows)
        effects = {found.task: _effects(found) for found in effect_values(tables)}
        probed = {}
        for found in focality_values(tables, about.first_layer_is_blind):
            controls = tables.controls[tables.controls["task"] == found.task]
            probed[found.task] = _probed(found, controls, answers.get(found.task), about)
        no_effects = Counter(tables.accuracy["no_effects"].dropna())
        left_out = tables.accuracy.dropna(subset="not_probed")
        reasons = dict(zip(left_out["prompt"], left_out["not_probed"], strict=True))
        cut_off = int(tables.accuracy["continuation"].str.endswith(CUT).sum())
        read, groupings = readings(tables, READINGS), tables.controls["grouping"].dropna().tolist()
        return cls(answers, mistakes, effects, probed, read, reasons, groupings, no_effects, cut_off)


def _mistakes(rows: pd.DataFrame) -> pd.DataFrame:
    """For one task's accuracy table: how often each kind comes for each operation."""
    rows = rows.assign(operation=rows["operation"].astype(object).fillna("all"))
    sizes, found = rows["operation"].value_counts(), []
    for (operation, kind), wrong in rows.groupby(["operation", "mistake"], observed=True, sort=False):
        answers = answer_texts(wrong["prediction"].dropna()).value_counts().head(COMMON_ANSWERS)
        common = ", ".join(f"{answer} ({count}×)" for answer, count in answers.items())
        example = f"{wrong['prompt'].iloc[0]} → {wrong['continuation'].iloc[0].strip()}"
        found.append((operation, kind, len(wrong), len(wrong) / sizes[operation], common, example))
    return pd.DataFrame(found, columns=["operation", "mistake", "count", "share", "answers", "example"])


def _effects(found: PromptValues) -> Effects:
    templates, joint = found.prompts["template"].to_numpy(), found.values[..., found.groups.index("joint")]
    is_alone = ~np.nan_to_num(found.values[..., found.groups.index("operator")]).any(1)
    inner = found.values.copy()
    inner[:, -1] = np.nan
    return Effects(
        found.prompts,
        BandSums.of(found.values),
        BandSums.of(inner),
        estimate(found.values, templates),
        onset(joint, templates),
        int(is_alone.sum()),
    )


def _probed(found: PromptValues, controls: pd.DataFrame, answers: pd.DataFrame | None, about: About) -> Probed:
    prompts, summaries, types = found.prompts, found.values, found.groups[: -len(ORDER_SUMMARIES)]
    templates, words = prompts["template"].to_numpy(), prompts["words"].to_numpy()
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
        by_words={n: estimate(values, templates[words == n]) for n, values in found.orders.items()},
    )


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
