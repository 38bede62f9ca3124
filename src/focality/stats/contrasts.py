"""Paired contrasts: a change within a run, a claim's statistic, or a difference between targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from focality.games.focality import divide, mean
from focality.stats.intervals import Estimate, estimate


class Contrast(NamedTuple):
    overall: Estimate  # its interval covers the choice of templates and, where there are several, of seeds
    templates_only: Estimate


def contrast(
    ours: np.ndarray, theirs: np.ndarray | None, templates: np.ndarray, *, of_accuracy: bool = False
) -> Contrast:
    """The mean over prompts of `ours` minus `theirs`. Each side is [seeds, prompts, ...].

    Where both sides come from the same runs, such as before and after a stage, subtract them first and give None
    for `theirs`. The one rule for seeds: a side is the mean of its seeds, and the doubt about that mean widens the
    interval.
    """
    sides = [ours] if theirs is None else [ours, theirs]
    by_prompt = mean(ours, 0) if theirs is None else mean(ours, 0) - mean(theirs, 0)
    narrow = estimate(by_prompt, templates)
    if of_accuracy:
        narrow = _at_least_bonett_price(narrow, by_prompt)
    wide = _with_seeds(narrow, [mean(side, 1) for side in sides if len(side) > 1])
    if of_accuracy:
        return Contrast(_within_one(wide), _within_one(narrow))
    return Contrast(wide, narrow)


def contrast_by_prompt(
    ours: Sequence[pd.Series], theirs: Sequence[pd.Series] = (), *, of_accuracy: bool
) -> Contrast | None:
    """The same from a Series for each seed, indexed by template and prompt. None if a seed has no values.

    The seeds of a single side may have different prompts, such as those that each forgot.
    """
    table = pd.concat([*ours, *theirs], axis=1).dropna(how="any" if theirs else "all")
    if table.empty or table.isna().all().any():
        return None
    first, second = np.split(table.to_numpy().T, [len(ours)])
    templates = table.index.get_level_values("template").to_numpy()
    return contrast(first, second if theirs else None, templates, of_accuracy=of_accuracy)


def _at_least_bonett_price(found: Estimate, changes: np.ndarray) -> Estimate:
    """Resampling finds no doubt where all prompts change alike.

    Bonett and Price's interval does: it is Wald's, after adding one prompt that was gained and one that was lost.
    """
    count = found.prompts + 2
    middle = np.nansum(changes, 0) / count
    variance = (np.nansum(changes**2, 0) + 2) / count - middle**2
    margin = ndtri(0.975) * np.sqrt(variance / count)
    return found._replace(low=np.minimum(found.low, middle - margin), high=np.maximum(found.high, middle + margin))


def _with_seeds(found: Estimate, seed_means: Sequence[np.ndarray]) -> Estimate:
    """Add Welch's margin in quadrature. `seed_means` has a [seeds, ...] array for each side with several seeds."""
    if not seed_means:
        return found
    variances = [means.var(0, ddof=1) / len(means) for means in seed_means]
    total = np.sum(variances, 0)
    shares = [variance**2 / (len(means) - 1) for variance, means in zip(variances, seed_means, strict=True)]
    freedom = divide(total**2, np.sum(shares, 0))
    margin = np.where(total == 0, 0, stdtrit(freedom, 0.975) * np.sqrt(total))
    below = np.hypot(found.value - found.low, margin)
    above = np.hypot(found.high - found.value, margin)
    return found._replace(low=found.value - below, high=found.value + above)


def _within_one(found: Estimate) -> Estimate:
    return found._replace(low=found.low.clip(-1, 1), high=found.high.clip(-1, 1))
