"""Fast transforms over the subsets of n players.

The last axis of every array has 2**n entries, and bit i of its index says that player i is in the set.
"""

from functools import cache

import numpy as np
from scipy.special import comb


def player_count(values: np.ndarray) -> int:
    n = values.shape[-1].bit_length() - 1
    if n < 0 or values.shape[-1] != 1 << n:
        raise ValueError(f"A game has 2**n values, not {values.shape[-1]}.")
    return n


@cache
def orders(n: int) -> np.ndarray:
    """The size of each set."""
    sizes = np.bitwise_count(np.arange(1 << n)).astype(np.intp)
    sizes.flags.writeable = False
    return sizes


def _sweep(values: np.ndarray, combine: np.ufunc) -> np.ndarray:
    """For one player after another, combine each set that has it with the same set without it."""
    # Sets go first so that even the lowest bit moves whole rows, not single numbers.
    result = np.array(np.moveaxis(values, -1, 0), dtype=np.float64, order="C")
    for player in range(player_count(values)):
        halves = result.reshape(len(result) >> (player + 1), 2, -1)
        combine(halves[:, 1], halves[:, 0], out=halves[:, 1])
    return np.moveaxis(result, 0, -1)


def mobius(scores: np.ndarray) -> np.ndarray:
    """The interactions (Harsanyi dividends) of a game.

    >>> mobius(np.array([0, 1, 2, 7]))
    array([0., 1., 2., 4.])
    """
    return _sweep(scores, np.subtract)


def subset_sums(values: np.ndarray) -> np.ndarray:
    """For each set, the sum over its subsets: the inverse of `mobius`."""
    return _sweep(values, np.add)


def sums_within(values: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """`subset_sums(values)[:, sets]` for [layers, 2**n] values, at a fraction of the cost where the sets are few.

    A subset lies within a set if its high bits do and its low bits do, so the sum is two small matrix products.
    """
    n = player_count(values)
    low_bits = max(0, n - 8)
    high_inside = _subsets_of(sets >> low_bits, n - low_bits)  # [sets, 2**high_bits]
    low_inside = _subsets_of(sets, low_bits)
    over_high = high_inside @ values.T.reshape(high_inside.shape[1], -1)
    over_both = low_inside[:, None, :] @ over_high.reshape(len(sets), 1 << low_bits, -1)
    return over_both[:, 0].T


def _subsets_of(sets: np.ndarray, n: int) -> np.ndarray:
    """[sets, 2**n]: 1 where a set of the first n players is a subset, else 0."""
    return ((np.arange(1 << n) & ~sets[:, None]) == 0).astype(np.float64)


def superset_sums(values: np.ndarray) -> np.ndarray:
    return subset_sums(values[..., ::-1])[..., ::-1]


def meeting_sums(values: np.ndarray) -> np.ndarray:
    """For each set, the sum over the sets that share a player with it: all but the subsets of its complement."""
    within = subset_sums(values)
    return within[..., -1:] - within[..., ::-1]


def and_or_scores(effects: np.ndarray) -> np.ndarray:
    """The game that AND effects and OR effects, [2, 2**n], add up to."""
    return subset_sums(effects[0]) + meeting_sums(effects[1])


def and_or_worth(prices: np.ndarray) -> np.ndarray:
    """The transpose of `and_or_scores`: for each effect, [2, 2**n], the sum over the sets in which it counts."""
    return np.stack([superset_sums(prices), meeting_sums(prices)])


def sets_of_order(n: int, order: int) -> np.ndarray:
    if not 1 <= order <= n:
        raise ValueError(f"The order must be from 1 to {n}, the number of players, not {order}.")
    return np.flatnonzero(orders(n) == order)


def shapley_interaction(effects: np.ndarray, order: int) -> np.ndarray:
    """The Shapley interaction index of each of `sets_of_order`. Order 1 is the Shapley value."""
    n = player_count(effects)
    return superset_sums(effects / np.maximum(orders(n) - order + 1, 1))[..., sets_of_order(n, order)]


def shapley_taylor(effects: np.ndarray, order: int) -> np.ndarray:
    """The Shapley-Taylor index of every set; it is 0 above `order`."""
    n = player_count(effects)
    top = sets_of_order(n, order)
    index = np.where(orders(n) < order, effects, 0.0)
    shares = np.maximum(comb(np.arange(n + 1), order), 1)[orders(n)]
    index[..., top] = superset_sums(effects / shares)[..., top]
    return index
