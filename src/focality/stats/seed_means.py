"""The course of runs that differ only in seed: their mean, with an interval over templates and seeds."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd

from focality.games.answer_effects import EFFECT_GROUPS
from focality.games.focality import BANDS
from focality.stats.contrasts import contrast
from focality.stats.curves import ALL, Curves
from focality.stats.intervals import Estimate, at_least_wilson
from focality.stats.tidy import joined, tidy


def mean_accuracy(seeds: Sequence[Curves]) -> pd.DataFrame:
    """As `Curves.accuracy`, on all prompts. For one run, this and the two below are its own table."""
    first, tables = seeds[0], []
    if len(seeds) == 1:
        return first.accuracy[first.accuracy["subset"] == ALL]
    for task in first.answers:
        found = _mean([run.correct(task) for run in seeds], [run.answers[task] for run in seeds])
        tables.append(tidy(at_least_wilson(found), {"task": task, "subset": ALL}, epoch=first.epochs))
    return joined(tables)


def mean_effects_by_band(seeds: Sequence[Curves]) -> pd.DataFrame:
    first, tables = seeds[0], []
    if len(seeds) == 1:
        return first.effects_by_band
    for task in first.effects:
        if all(task in run.effects for run in seeds):
            values = [run.band_means(task, "effects") for run in seeds]
            found = _mean(values, [run.effects[task].prompts for run in seeds])
            tables.append(tidy(found, {"task": task}, signed=True, epoch=first.epochs, band=BANDS, group=EFFECT_GROUPS))
    return joined(tables)


def mean_focality_by_band(seeds: Sequence[Curves]) -> pd.DataFrame:
    first, tables = seeds[0], []
    if len(seeds) == 1:
        return first.by_band
    for task, probed in first.probed.items():
        values = [run.band_means(task, "probed") for run in seeds]
        found = _mean(values, [run.probed[task].prompts for run in seeds])
        tables.append(tidy(found, {"task": task}, epoch=first.epochs, band=BANDS, group=probed.summaries))
    return joined(tables)


def _mean(values: Sequence[np.ndarray], prompts: Sequence[pd.DataFrame]) -> Estimate:
    """Each seed has an array, [prompts, ...], and those prompts. Only those that all seeds have are used."""
    shared = reduce(pd.Index.intersection, (each.index for each in prompts))
    aligned = [array[each.index.get_indexer(shared)] for array, each in zip(values, prompts, strict=True)]
    by_seed = np.stack(aligned)
    has_gap = np.isnan(by_seed).all(1).any(0)  # the mean of the other seeds would look like a change
    return contrast(np.where(has_gap, np.nan, by_seed), None, prompts[0].loc[shared, "template"].to_numpy()).overall
