"""Focality: how much of a game's interaction strength falls on a type or an order of sets."""

import zlib
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
from scipy.sparse import csc_array

from focality.games.transforms import orders, subset_sums

ROLES = ("context", "operand", "operator")
TYPES = ("operand", "operator", "operand_operator", "context_free")
SUMMARIES = (*TYPES, "low_order", "high_order")
BANDS = ("early", "middle", "late")
# A 40th value lies outside the range of 39 exchangeable ones with probability 2/40, or 5%.
SHUFFLES = 39


def divide(top: np.ndarray | np.floating, bottom: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return top / np.where(bottom == 0, np.nan, bottom)


def mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """A mean that skips NaN, and is NaN without a warning where nothing is left."""
    return divide(np.nansum(values, axis, dtype=np.float64), np.sum(~np.isnan(values), axis))


def in_band(layers: int, *bands: str) -> np.ndarray:
    """Which layers are in these bands.

    >>> in_band(7, "middle").nonzero()[0] + 1
    array([3, 4])
    """
    return np.isin(-(-3 * np.arange(1, layers + 1) // layers) - 1, [BANDS.index(band) for band in bands])


def summarise(by_type: np.ndarray, by_order: np.ndarray) -> np.ndarray:
    """[..., 4] and [..., n] to [..., 6], in the order of SUMMARIES."""
    return np.concatenate([by_type, by_order[..., :1], by_order[..., -3:].mean(-1, keepdims=True)], -1)


def _members(roles: np.ndarray, role: str) -> np.ndarray:
    """[..., n] roles to the set of players that have this one."""
    return (roles == role) @ (1 << np.arange(roles.shape[-1]))


def set_types(roles: Sequence[str]) -> np.ndarray:
    """For each set, its type's index in TYPES."""
    sets = np.arange(1 << len(roles))
    operand, operator = (sets & _members(np.array(roles), role) > 0 for role in ("operand", "operator"))
    return (operand + 2 * operator - 1) % 4


@lru_cache(maxsize=64)
def shuffled_roles(roles: tuple[str, ...]) -> np.ndarray:
    """[SHUFFLES, n]. Seeded by the roles, so prompts that are laid out alike are shuffled alike."""
    rng = np.random.default_rng(zlib.crc32(" ".join(roles).encode()))
    return rng.permuted(np.tile(roles, (SHUFFLES, 1)), axis=1)


class Strengths:
    """The |I_S| of one game, [layers, 2**n], and their means over groups of sets."""

    def __init__(self, effects: np.ndarray, roles: Sequence[str]) -> None:
        self._effects, self._roles = effects, tuple(roles)
        n = len(roles)
        cell = set_types(roles) * (n + 1) + orders(n)
        cells = csc_array((np.ones(1 << n), cell, np.arange((1 << n) + 1)), shape=(4 * (n + 1), 1 << n))
        self.counts = cells.sum(1).reshape(4, n + 1)  # [type, order], orders from 0
        self.sums = (cells @ np.abs(effects).T).T.reshape(-1, 4, n + 1)  # [layers, type, order]

    @cached_property
    def mean(self) -> np.ndarray:
        """Z, [layers]."""
        return self.sums.sum((1, 2)) / self.counts.sum()

    @cached_property
    def _expected(self) -> np.ndarray:
        """[layers, 4]: each type's summed strength if it had no preference.

        Without a context word, ∅ is the only context-free set. Its I is 0 by definition, so the type counts as empty.
        """
        sizes = self.counts.sum(1) * self.counts[:, 1:].any(1)
        return sizes * self.mean[:, None]

    def by_type(self) -> np.ndarray:
        """R, [layers, 4]."""
        return divide(self.sums.sum(2), self._expected)

    def by_order(self) -> np.ndarray:
        """κ, [layers, n]."""
        return divide(self.sums.sum(1), self.counts.sum(0) * self.mean[:, None])[:, 1:]

    def by_type_and_order(self) -> np.ndarray:
        """Mean |I_S|, [layers, 4, n + 1]."""
        return divide(self.sums, self.counts)

    def matched(self) -> np.ndarray:
        """R matched for order, [layers, 4]: a type's strength over that of as many sets of the same sizes."""
        expected = (self.sums.sum(1) / self.counts.sum(0)) @ self.counts.T
        return divide(self.sums.sum(2), expected)

    def shuffled(self) -> np.ndarray:
        """R under each of `shuffled_roles`, [layers, 4, SHUFFLES]."""
        within = subset_sums(np.abs(self._effects))
        context, operand, operator = (_members(shuffled_roles(self._roles), role) for role in ROLES)
        free = within[:, context]
        operands, operators = within[:, context | operand] - free, within[:, context | operator] - free
        sums = np.stack([operands, operators, within[:, -1:] - operands - operators - free, free], 1)
        return divide(sums, self._expected[..., None])
