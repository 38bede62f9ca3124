"""The part of a game that follows from a coalition's size. Its indices are known exactly, so they need no sampling.

A cosine jumps from 0 at the empty coalition to most of its range at any other, and a word adds far more to a few words
than to many. A regression on words and pairs follows neither.
"""

from typing import NamedTuple, Self

import numpy as np
from sklearn.linear_model import Ridge


class SizeTrend(NamedTuple):
    """The game u(T) = common(|T|) + the sum of own[i](|T|) over the words i in T."""

    common: np.ndarray  # [n + 1], by size
    own: np.ndarray  # [n, n + 1], by word and size

    @classmethod
    def fitted(cls, kept: np.ndarray, scores: np.ndarray) -> Self:
        n, sizes = kept.shape[1], kept.sum(1)
        size = np.arange(n + 1).clip(min=1)
        curves = np.stack([size**0, size / n, 1 / size, 1 / np.sqrt(size), 1 / (n + 1 - size)])  # [curves, n + 1]
        excess = kept - sizes[:, None] / n  # over the mean coalition of that size
        columns = (excess[:, :, None] * curves.T[sizes, None]).reshape(len(kept), -1)
        regression = Ridge(alpha=0.1, fit_intercept=False).fit(columns, scores - means_by_size(kept, scores)[sizes])
        words_only = cls(np.zeros(n + 1), regression.coef_.reshape(n, -1) @ curves)
        return words_only._replace(common=means_by_size(kept, scores - words_only(kept)))

    def __call__(self, kept: np.ndarray) -> np.ndarray:
        sizes = kept.sum(1)
        return self.common[sizes] + (kept * self.own.T[sizes]).sum(1)

    def shapley_values(self) -> np.ndarray:
        """A word gets its own curve's mean, and the other words share what that curve then still gains."""
        n = len(self.own)
        to_itself = self.own[:, 1:].mean(1)
        to_each_other = (self.own[:, n] - to_itself) / (n - 1)
        return np.diff(self.common).mean() + to_itself + (to_each_other.sum() - to_each_other)

    def pair_values(self) -> np.ndarray:
        """The Shapley interaction index is the mean second difference, over the sizes s of the rest from 0 to n - 2."""
        n = len(self.own)
        to_its_pairs = np.diff(self.own[:, 1:]).mean(1)
        among_the_rest = np.linspace(0, 1, n - 1)  # a word's chance of it, at each s
        to_other_pairs = (np.diff(self.own, 2) * among_the_rest).mean(1)
        first, second = np.triu_indices(n, 1)
        of_the_others = to_other_pairs.sum() - to_other_pairs[first] - to_other_pairs[second]
        return np.diff(self.common, 2).mean() + to_its_pairs[first] + to_its_pairs[second] + of_the_others


def means_by_size(kept: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[n + 1]. A size that no coalition has lies between its neighbours."""
    sizes = kept.sum(1)
    present, counts = np.unique(sizes, return_counts=True)
    return np.interp(np.arange(kept.shape[1] + 1), present, np.bincount(sizes, scores)[present] / counts)
