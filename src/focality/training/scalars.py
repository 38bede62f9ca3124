"""The numbers that are logged for a measurement."""

import math

import numpy as np
import pandas as pd

from focality.games.focality import BANDS, BandSums
from focality.runs.tables import Tables
from focality.stats.intervals import Estimate, at_least_wilson, estimate
from focality.stats.prompt_values import PromptValues, effect_values, focality_values
from focality.training.log_keys import (
    accuracy_key,
    effects_key,
    facts_trained_key,
    focality_key,
    high_key,
    low_key,
    prompts_key,
    untrained_key,
)

Scalars = dict[str, float]


def scalars_of(tables: Tables, first_layer_is_blind: bool) -> Scalars:
    """Each mean comes with the interval and the count of prompts that the report has."""
    scalars = _accuracy_by_task(tables)
    for found in effect_values(tables):
        for name, each in _band_means(found).items():
            scalars |= _with_interval(effects_key(found.task, name), each)
    for found in focality_values(tables, first_layer_is_blind):
        for name, each in _band_means(found).items():
            scalars |= _with_interval(focality_key(found.task, name), each._replace(low=each.low.clip(0)))
    return scalars


def without_gaps(scalars: Scalars) -> Scalars:
    return {key: value for key, value in scalars.items() if not math.isnan(value)}


def _with_interval(key: str, found: Estimate) -> Scalars:
    value, low, high, prompts = (float(field) for field in found)
    return {key: value, low_key(key): low, high_key(key): high, prompts_key(key): prompts or math.nan}


def _accuracy_by_task(tables: Tables) -> Scalars:
    scalars = Scalars()
    for task, rows in tables.accuracy.dropna(subset="answer").groupby("task", observed=True):
        scalars |= _with_interval(accuracy_key(task), _accuracy(rows))
        if rows["fact_trained"].notna().all():
            is_trained = rows["fact_trained"].astype(bool)
            scalars[facts_trained_key(task)] = float(is_trained.mean())
            scalars |= _with_interval(untrained_key(task), _accuracy(rows[~is_trained]))
    return scalars


def _accuracy(rows: pd.DataFrame) -> Estimate:
    if rows.empty:
        return Estimate(*np.full(4, np.nan))
    return at_least_wilson(estimate(rows["correct"].to_numpy(float), rows["template"].astype(str).to_numpy()))


def _band_means(found: PromptValues) -> dict[str, Estimate]:
    means = estimate(BandSums.of(found.values).means(), found.prompts["template"].to_numpy())
    return {
        f"{band}/{group}": Estimate(*(field[row, column] for field in means))
        for row, band in enumerate(BANDS)
        for column, group in enumerate(found.groups)
    }
