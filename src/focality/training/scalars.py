"""The numbers that are logged for a measurement."""

import math

from focality.games.focality import BANDS, BandSums, mean
from focality.runs.tables import Tables
from focality.stats.prompt_values import PromptValues, effect_values, focality_values
from focality.training.log_keys import accuracy_key, effects_key, facts_trained_key, focality_key, untrained_key

Scalars = dict[str, float]


def scalars_of(tables: Tables, first_layer_is_blind: bool) -> Scalars:
    scalars = _accuracy_by_task(tables)
    for found in effect_values(tables):
        scalars |= {effects_key(found.task, name): value for name, value in _band_means(found).items()}
    for found in focality_values(tables, first_layer_is_blind):
        scalars |= {focality_key(found.task, name): value for name, value in _band_means(found).items()}
    return scalars


def without_gaps(scalars: Scalars) -> Scalars:
    return {key: value for key, value in scalars.items() if not math.isnan(value)}


def _accuracy_by_task(tables: Tables) -> Scalars:
    scalars = Scalars()
    for task, rows in tables.accuracy.dropna(subset="answer").groupby("task", observed=True):
        correct = rows["correct"].astype(float)
        scalars[accuracy_key(task)] = float(correct.mean())
        if rows["fact_trained"].notna().all():
            is_trained = rows["fact_trained"].astype(bool)
            scalars[facts_trained_key(task)] = float(is_trained.mean())
            scalars[untrained_key(task)] = float(correct[~is_trained].mean())
    return scalars


def _band_means(found: PromptValues) -> Scalars:
    by_band = mean(BandSums.of(found.values).means(), 0).tolist()
    return {
        f"{band}/{group}": value
        for band, values in zip(BANDS, by_band, strict=True)
        for group, value in zip(found.groups, values, strict=True)
    }
