"""Means over prompts, with 95% intervals."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from focality.games.focality import divide

RESAMPLES = 1000


class Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    prompts: np.ndarray


@lru_cache(maxsize=64)
def _resamples(units: int) -> np.ndarray:
    """[RESAMPLES, units]: how often each unit is drawn. Every curve uses the same draws, which pairs them."""
    return np.random.default_rng(0).multinomial(units, np.full(units, 1 / units), RESAMPLES).astype(float)


def estimate(values: np.ndarray, templates: np.ndarray) -> Estimate:
    """The mean over axis 0, skipping NaN, and its bootstrap interval.

    A template's prompts are alike, so whole templates are resampled; prompts are, if there is only one.
    With few units the bootstrap's own percentiles are too narrow, so its standard error is used with
    Student's t. With one unit there is no interval.
    """
    names, unit = np.unique(templates, return_inverse=True)
    units = len(names)
    if units == 1:
        units, unit = len(values), np.arange(len(values))
    flat = values.reshape(len(values), -1)
    known = ~np.isnan(flat)
    membership = (unit == np.arange(units)[:, None]).astype(float)
    sums, counts = membership @ np.where(known, flat, 0), membership @ known
    value = divide(sums.sum(0), counts.sum(0))
    sums -= counts * np.nan_to_num(value)

    draws = _resamples(units)
    variance = np.full(len(value), np.nan)
    # Columns with the same prompts share their resampled counts, so their variance is a quadratic form.
    patterns: dict[bytes, list[int]] = {}
    for column, pattern in enumerate(counts.T):
        patterns.setdefault(pattern.tobytes(), []).append(column)
    for columns in patterns.values():
        pattern = counts[:, columns[0]]
        if np.count_nonzero(pattern) > 1:
            totals = draws @ pattern
            weights = draws[totals > 0] / totals[totals > 0, None]
            variance[columns] = ((np.cov(weights.T) @ sums[:, columns]) * sums[:, columns]).sum(0)
    freedom = np.maximum(np.count_nonzero(counts, axis=0) - 1, 1)
    quantiles = stdtrit(np.arange(1, units + 1), 0.975)
    margin = quantiles[freedom - 1] * np.sqrt(np.maximum(variance, 0) * (freedom + 1) / freedom)
    parts = value, value - margin, value + margin, known.sum(0)
    return Estimate(*(part.reshape(values.shape[1:]) for part in parts))


def wilson(share: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% interval of a share of independent trials."""
    extra = ndtri(0.975) ** 2 / count
    middle, margin = share + extra / 2, np.sqrt(extra * share * (1 - share) + extra**2 / 4)
    return (middle - margin) / (1 + extra), (middle + margin) / (1 + extra)
