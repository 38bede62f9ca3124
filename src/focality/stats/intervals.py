"""Means over prompts, with 95% intervals."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import ndtri, stdtrit

from focality.games.focality import divide

RESAMPLES = 1000
_AT_ONCE = 2**22  # numbers in a working array, so that memory does not grow with prompts times columns
_FEW_UNITS = 256


class Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    prompts: np.ndarray


def estimate(values: np.ndarray, templates: np.ndarray) -> Estimate:
    """The mean over axis 0, skipping NaN, and its bootstrap interval.

    A template's prompts are alike, so the units that are resampled are whole templates, or prompts if there is only
    one template. With one unit there is no interval.
    """
    membership = _membership(templates)
    columns = values.reshape(len(values), -1)
    step = max(1, _AT_ONCE // len(values))
    blocks = [_of_columns(columns[:, i : i + step], membership) for i in range(0, columns.shape[1], step)]
    return Estimate(*(np.concatenate(field).reshape(values.shape[1:]) for field in zip(*blocks, strict=True)))


def resampled_means(values: np.ndarray, templates: np.ndarray) -> np.ndarray:
    """[prompts, columns] without NaN to [RESAMPLES, columns], spread out as an interval's margin is."""
    membership = _membership(templates)
    both = membership @ np.column_stack([values, np.ones(len(values))])
    drawn = _drawn(both)
    middle, widening = values.mean(0), _margin_in_errors(np.array(len(both) - 1)) / ndtri(0.975)
    return middle + widening * (drawn[:, :-1] / drawn[:, -1:] - middle)


def _membership(templates: np.ndarray) -> csr_array:
    """[units, prompts]."""
    unit, names = pd.factorize(templates, sort=True)
    if len(names) == 1:
        unit = np.arange(len(templates))
    return csr_array((np.ones(len(unit)), (unit, np.arange(len(unit)))))


def _drawn(sums: np.ndarray) -> np.ndarray:
    """[units, columns] to the totals of each resample."""
    return np.vstack([rows.astype(float) @ sums for rows in _in_blocks(_draws(len(sums)))])


def _of_columns(values: np.ndarray, membership: csr_array) -> Estimate:
    """With few units the bootstrap's own percentiles are too narrow, so Student's t scales its standard error."""
    known = ~np.isnan(values)
    sums = membership @ np.where(known, values, 0)  # [units, columns]
    counts = membership @ known
    value = divide(sums.sum(0), counts.sum(0))
    deviations = sums - counts * np.nan_to_num(value)

    units = np.count_nonzero(counts, axis=0)
    variance = _variance_of_few if len(counts) <= _FEW_UNITS else _variance_of_many
    error = np.sqrt(np.where(units > 1, variance(deviations, counts), np.nan))
    freedoms, position = np.unique(np.maximum(units - 1, 1), return_inverse=True)
    margin = _margin_in_errors(freedoms)[position] * error
    return Estimate(value, value - margin, value + margin, known.sum(0))


def _margin_in_errors(freedoms: np.ndarray) -> np.ndarray:
    return stdtrit(freedoms, 0.975) * np.sqrt((freedoms + 1) / freedoms)


@lru_cache(maxsize=32)
def _draws(units: int) -> np.ndarray:
    """[RESAMPLES, units]: how often each unit is drawn. Every curve uses the same draws, which pairs them."""
    rng, chances = np.random.default_rng(0), np.full(units, 1 / units)
    draws = np.empty((RESAMPLES, units), np.uint8)
    for rows in _in_blocks(draws):
        rows[:] = rng.multinomial(units, chances, len(rows))
    return draws


def _in_blocks(draws: np.ndarray) -> list[np.ndarray]:
    return np.array_split(draws, -(-draws.size // _AT_ONCE))


def _variance_of_many(deviations: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The variance of each column's mean over the resamples that drew any of its prompts."""
    drawn = _drawn(np.hstack([deviations, counts]))
    means = np.ma.masked_invalid(divide(*np.split(drawn, 2, axis=1)))
    return means.var(0, ddof=1).filled(np.nan)


def _variance_of_few(deviations: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The same, as a quadratic form that columns with the same prompts share, since a run has many columns."""
    variance = np.full(counts.shape[1], np.nan)
    patterns: dict[bytes, list[int]] = {}
    for column, pattern in enumerate(np.ascontiguousarray(counts.T)):
        patterns.setdefault(pattern.tobytes(), []).append(column)
    for pattern_bytes, columns in patterns.items():
        if np.count_nonzero(counts[:, columns[0]]) > 1:
            part = deviations[:, columns]
            variance[columns] = ((_covariance(pattern_bytes) @ part) * part).sum(0)
    return np.maximum(variance, 0)


@lru_cache(maxsize=64)
def _covariance(counts: bytes) -> np.ndarray:
    """[units, units]: of the weights that the resampled means give to units with these numbers of prompts."""
    prompts = np.frombuffer(counts)
    draws = _draws(len(prompts)).astype(float)
    totals = draws @ prompts
    return np.cov((draws[totals > 0] / totals[totals > 0, None]).T)


def wilson(share: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% interval of a share of independent trials."""
    extra = divide(ndtri(0.975) ** 2, count)
    middle, margin = share + extra / 2, np.sqrt(extra * share * (1 - share) + extra**2 / 4)
    return (middle - margin) / (1 + extra), (middle + margin) / (1 + extra)


def at_least_wilson(found: Estimate) -> Estimate:
    """For an accuracy. Resampling finds no doubt where all answers agree."""
    low, high = wilson(found.value, found.prompts)
    return found._replace(low=np.fmin(found.low, low).clip(min=0), high=np.fmax(found.high, high).clip(max=1))
