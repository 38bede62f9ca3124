"""The layer where the joint effect sets in."""

import numpy as np

from focality.games.answer_effects import CHANCE
from focality.stats.intervals import Estimate, estimate, resampled_means


def onset(joint: np.ndarray, templates: np.ndarray) -> Estimate:
    """For [prompts, layers]: the first layer whose mean reaches half of the highest layer's.

    It is NaN unless that highest mean is clearly above chance. The interval has 95% of the resamples.
    """
    means, prompts = estimate(joint, templates), np.array(len(joint))
    if not means.low[np.argmax(means.value)] > CHANCE:
        return Estimate(np.array(np.nan), np.array(np.nan), np.array(np.nan), prompts)
    layer, resampled = _first_at_half(means.value), _first_at_half(resampled_means(joint, templates))
    low, high = np.quantile(resampled, [0.025, 0.975], method="inverted_cdf")
    return Estimate(layer, np.minimum(low, layer), np.maximum(high, layer), prompts)


def _first_at_half(means: np.ndarray) -> np.ndarray:
    return np.array(np.argmax(means >= means.max(-1, keepdims=True) / 2, -1) + 1.0)
