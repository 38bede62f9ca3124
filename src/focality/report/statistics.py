"""Means over prompts, with 95% intervals."""

from collections.abc import Callable, Sequence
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


Estimator = Callable[[np.ndarray, np.ndarray], Estimate]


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


def estimate_change(values: np.ndarray, templates: np.ndarray) -> Estimate:
    """For paired changes of accuracy. Resampling finds no doubt where all prompts change alike, so the interval
    is at least Bonett and Price's: Wald's, after adding one prompt that was gained and one that was lost."""
    found = estimate(values, templates)
    count = found.prompts + 2
    middle = np.nansum(values, 0) / count
    margin = ndtri(0.975) * np.sqrt(((np.nansum(values**2, 0) + 2) / count - middle**2) / count)
    low, high = np.minimum(found.low, middle - margin), np.maximum(found.high, middle + margin)
    return found._replace(low=low.clip(-1, 1), high=high.clip(-1, 1))


def with_seeds(found: Estimate, sides: Sequence[np.ndarray]) -> Estimate:
    """Widen the interval of a difference by Welch's for the seeds. Each side has its runs' means."""
    several = [side for side in sides if len(side) > 1]
    variances = np.array([side.var(ddof=1) / len(side) for side in several])
    if not variances.any():
        return found
    freedom = variances.sum() ** 2 / (variances**2 / [len(side) - 1 for side in several]).sum()
    margin = stdtrit(freedom, 0.975) * np.sqrt(variances.sum())
    below, above = np.hypot(found.value - found.low, margin), np.hypot(found.high - found.value, margin)
    return found._replace(low=found.value - below, high=found.value + above)


def wilson(share: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% interval of a share of independent trials."""
    extra = ndtri(0.975) ** 2 / count
    middle, margin = share + extra / 2, np.sqrt(extra * share * (1 - share) + extra**2 / 4)
    return (middle - margin) / (1 + extra), (middle + margin) / (1 + extra)
