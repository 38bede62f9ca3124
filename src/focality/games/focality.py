"""Focality: how much of a game's interaction strength falls on a type or an order of sets."""

import zlib
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from focality.games.roles import Typology, set_types
from focality.games.transforms import mobius, orders, sums_within

BANDS = ("early", "middle", "late")
# A 40th value lies outside the range of 39 exchangeable ones with probability 2/40, or 5%.
SHUFFLES = 39


def divide(top: np.ndarray | np.floating, bottom: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return top / np.where(bottom == 0, np.nan, bottom)


def mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """A mean that skips NaN, and is NaN without a warning where nothing is left."""
    return divide(np.nansum(values, axis, dtype=np.float64), np.sum(~np.isnan(values), axis))


def in_band(layers: int, band: str) -> np.ndarray:
    """Which layers are in this band. Layer l of L is in band ⌈3l / L⌉.

    >>> in_band(7, "middle").nonzero()[0] + 1
    array([3, 4])
    """
    return np.ceil(3 * np.arange(1, layers + 1) / layers) == BANDS.index(band) + 1


class BandSums(NamedTuple):
    """Values summed over the layers of each band, from which the mean of any bands follows. NaN is skipped."""

    sums: np.ndarray  # [..., BANDS, groups]
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "BandSums":
        """From [..., layers, groups]."""
        parts = [values[..., in_band(values.shape[-2], band), :] for band in BANDS]
        sums = [np.nansum(part, -2, dtype=np.float64) for part in parts]
        counts = [np.sum(~np.isnan(part), -2, dtype=np.int16) for part in parts]
        return cls(np.stack(sums, -2), np.stack(counts, -2))

    def means(self) -> np.ndarray:
        """[..., BANDS, groups]."""
        return divide(self.sums, self.counts)

    def mean_of(self, bands: Sequence[str]) -> np.ndarray:
        """[..., groups]: over all the layers of these bands."""
        chosen = [BANDS.index(band) for band in bands]
        return divide(self.sums[..., chosen, :].sum(-2), self.counts[..., chosen, :].sum(-2))


def summarise(by_type: np.ndarray, by_order: np.ndarray) -> np.ndarray:
    """[..., types] and [..., n] to the summaries: R of each type, then low- and high-order κ."""
    return np.concatenate([by_type, by_order[..., :1], by_order[..., -3:].mean(-1, keepdims=True)], -1)


@lru_cache(maxsize=4)  # prompts of one template come together, and one of these can take 20 MB
def _type_and_order_matrix(roles: tuple[str, ...]) -> csc_array:
    """[type and order, 2**n]: a 1 in each set's row. Orders run from 0 to n within each type."""
    n, types = len(roles), len(Typology.of(roles).types)
    row = set_types(roles) * (n + 1) + orders(n)
    return csc_array((np.ones(1 << n), row, np.arange((1 << n) + 1)), shape=(types * (n + 1), 1 << n))


@lru_cache(maxsize=64)
def shuffled_roles(roles: tuple[str, ...]) -> np.ndarray:
    """[SHUFFLES, n]. Seeded by the roles, so prompts that are laid out alike are shuffled alike."""
    rng = np.random.default_rng(zlib.crc32(" ".join(roles).encode()))
    return rng.permuted(np.tile(roles, (SHUFFLES, 1)), axis=1)


class Profile(NamedTuple):
    """All that the tables keep of one game, whose interactions are too large to keep. Each array is flat."""

    roles: np.ndarray  # of each word
    focality: np.ndarray  # [layers, types + n]: R of each type, then κ of each order
    by_type_and_order: np.ndarray
    matched: np.ndarray
    shuffled: np.ndarray

    @property
    def types(self) -> tuple[str, ...]:
        return Typology.of(self.roles.tolist()).types

    def summaries(self) -> np.ndarray:
        """[layers, types + 2]."""
        by_layer = self.focality.reshape(-1, len(self.types) + len(self.roles))
        return summarise(*np.split(by_layer, [len(self.types)], axis=1))


class Strengths:
    """The |I_S| of one game, [layers, 2**n], and their means over groups of sets."""

    def __init__(self, effects: np.ndarray, roles: Sequence[str]) -> None:
        self._effects, self._roles = effects, tuple(roles)
        self._typology = Typology.of(roles)
        self.types = self._typology.types
        matrix, shape = _type_and_order_matrix(self._roles), (len(self.types), len(roles) + 1)
        self.counts = matrix.sum(1).reshape(shape)  # [type, order], orders from 0
        self.sums = (matrix @ np.abs(effects).T).T.reshape(-1, *shape)  # [layers, type, order]

    @cached_property
    def mean(self) -> np.ndarray:
        """Z, [layers]."""
        return self.sums.sum((1, 2)) / self.counts.sum()

    @cached_property
    def _expected(self) -> np.ndarray:
        """[layers, types]: each type's summed strength if it had no preference.

        Without a context word, ∅ is the only context-free set. Its I is 0 by definition, so the type counts as empty.
        """
        sizes = self.counts.sum(1) * self.counts[:, 1:].any(1)
        return sizes * self.mean[:, None]

    def by_type(self) -> np.ndarray:
        """R, [layers, types]."""
        return divide(self.sums.sum(2), self._expected)

    def by_order(self) -> np.ndarray:
        """κ, [layers, n]."""
        return divide(self.sums.sum(1), self.counts.sum(0) * self.mean[:, None])[:, 1:]

    def summaries(self) -> np.ndarray:
        """[layers, types + 2]."""
        return summarise(self.by_type(), self.by_order())

    def by_type_and_order(self) -> np.ndarray:
        """Mean |I_S|, [layers, types, n + 1]."""
        return divide(self.sums, self.counts)

    def matched(self) -> np.ndarray:
        """R matched for order, [layers, types]: a type's strength over that of as many sets of the same sizes."""
        expected = (self.sums.sum(1) / self.counts.sum(0)) @ self.counts.T
        return divide(self.sums.sum(2), expected)

    def shuffled(self) -> np.ndarray:
        """R under each of `shuffled_roles`, [layers, types, SHUFFLES]."""
        members = self._typology.members(shuffled_roles(self._roles))  # [roles, SHUFFLES]
        # For each set of roles but that of all, the words that have no other role: [role sets, SHUFFLES].
        lacks = ~np.arange((1 << len(members)) - 1)[:, None] >> np.arange(len(members)) & 1
        words = (1 << len(self._roles)) - 1 - lacks @ members
        within = sums_within(np.abs(self._effects), words.ravel()).reshape(-1, *words.shape)
        total = np.broadcast_to(self.sums.sum((1, 2))[:, None, None], (len(within), 1, SHUFFLES))
        # Those are the sets that touch no other role. Inclusion and exclusion leaves those that touch exactly these.
        exactly = mobius(np.hstack([within, total]).swapaxes(1, 2)).swapaxes(1, 2)
        return divide(exactly[:, self._typology.role_sets], self._expected[..., None])

    def profile(self) -> Profile:
        return Profile(
            np.array(self._roles),
            np.hstack([self.by_type(), self.by_order()]).ravel(),
            self.by_type_and_order().astype(np.float32).ravel(),
            self.matched().astype(np.float32).ravel(),
            self.shuffled().astype(np.float16).ravel(),
        )
