"""Shapley values and pair interactions of a game that is too large to run whole, with their standard errors.

The estimator is shapiq's ProxySHAP: the exact indices of a regression on words and pairs, plus a sampled estimate of
what that regression misses. The budget is split into independent rounds, and a round's regression is fitted on other
rounds. So every round's estimate is unbiased, and their spread gives the standard errors.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import comb
from typing import NamedTuple, Self

import numpy as np
import shapiq
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures

from focality.errors import InputError
from focality.games import transforms
from focality.games.interactions import ROUNDING
from focality.games.size_trend import SizeTrend, means_by_size

MAX_PLAYERS, MAX_BUDGET = 200, 100_000
MAX_CELLS = 2 * 10**8  # the estimator has a row for each coalition and a column for each pair
ROUNDS, FOLDS = 20, 5  # the rounds of a fold share one regression
_LEAST_DRAWS = 10  # of a round
_FITTED_ROWS = 4096  # at most; it only has to make the sampled part small
Game = Callable[[np.ndarray], np.ndarray]  # bool [rows, n] to [rows]


class Estimates(NamedTuple):
    shapley_values: np.ndarray  # [n]
    shapley_errors: np.ndarray
    pair_values: np.ndarray  # the Shapley interaction index of (0, 1), (0, 2), ..., (1, 2) and so on
    pair_errors: np.ndarray
    coalitions: int
    fit: float | None = None  # the fit's R² on coalitions it has not seen; NaN if nothing varies, None if exact
    degrees_of_freedom: int = ROUNDS - 1


@dataclass(frozen=True)
class CoalitionSample:
    """At most `budget` coalitions. They do not depend on any score, so all can be run first, as one tree."""

    players: int
    budget: int
    seed: int = 0

    def __post_init__(self) -> None:
        if self.players > MAX_PLAYERS:
            raise InputError(
                f"Estimates take at most {MAX_PLAYERS} words, and there are {self.players}. "
                "Join some with [[a phrase]], or keep some unmasked with [[a phrase|fixed]]."
            )
        least = min(2**self.players, self._edge + ROUNDS * _LEAST_DRAWS)
        most = min(MAX_BUDGET, MAX_CELLS // max(1, comb(self.players, 2)))
        if not least <= self.budget <= most:
            raise InputError(f"{self.players} word(s) take a budget from {least} to {most}, not {self.budget}.")

    @cached_property
    def kept(self) -> np.ndarray:
        """Bool [coalitions, players]."""
        if self._is_whole:
            return (np.arange(2**self.players)[:, None] >> np.arange(self.players) & 1).astype(bool)
        return np.unique(np.vstack(self._rounds), axis=0)

    def estimates(self, scores: np.ndarray) -> Estimates:
        """From the score of each of `kept`."""
        if self._is_whole:
            return _exact(scores)
        score_of = dict(zip(map(bytes, self.kept), scores, strict=True))

        def game(kept: np.ndarray) -> np.ndarray:
            return np.array([score_of[bytes(row)] for row in kept])

        found, squared_errors = [], np.zeros(2)
        for own in np.arange(ROUNDS).reshape(FOLDS, -1).tolist():
            seen = np.unique(np.vstack([kept for i, kept in enumerate(self._rounds) if i not in own]), axis=0)
            fit = _Fit(seen, game)
            found += [fit.indices(self._estimator(i, fit.regression), self._round_budget) for i in own]
            unseen = _without(np.vstack([self._rounds[i] for i in own]), seen)
            squared_errors += fit.squared_errors(unseen)
        values, errors, n = np.mean(found, 0), np.std(found, 0, ddof=1) / np.sqrt(ROUNDS), self.players
        missed, spread = squared_errors
        fit_share = 1 - missed / spread if spread > len(scores) * ROUNDING**2 else np.nan
        return Estimates(values[:n], errors[:n], values[n:], errors[n:], len(scores), float(fit_share))

    @property
    def _is_whole(self) -> bool:
        return self.budget >= 2**self.players

    @property
    def _edge(self) -> int:
        """The coalitions that keep or mask at most one word. They weigh the most, so every round has them all."""
        return 2 * self.players + 2

    @property
    def _round_budget(self) -> int:
        """A coalition is drawn together with its complement."""
        return self._edge + (self.budget - self._edge) // (2 * ROUNDS) * 2

    def _estimator(self, round: int, regression: Ridge) -> shapiq.ProxySHAP:
        sizes = np.arange(self.players + 1)
        weights = 1 / np.maximum(sizes * sizes[::-1], 1)  # the Shapley kernel
        weights[[0, 1, -2, -1]] = 1e9
        options = {"adjustment": True, "sampling_weights": weights, "random_state": self.seed * ROUNDS + round}
        return shapiq.ProxySHAP(self.players, max_order=2, index="SII", proxy_model=regression, **options)

    @cached_property
    def _rounds(self) -> list[np.ndarray]:
        """The coalitions that each round's estimator asks for."""
        asked = []

        def note(kept: np.ndarray) -> None:
            asked.append(kept)
            raise _Asked

        for round in range(ROUNDS):
            with suppress(_Asked):
                self._estimator(round, Ridge()).approximate(self._round_budget, note)
        return asked


class _Asked(Exception):
    """Stops an estimator once it has named its coalitions."""


class _FittedOnce(Ridge):
    """ProxySHAP would fit it again, on the very coalitions that are to correct it."""

    def fit(self, features: np.ndarray, scores: np.ndarray) -> Self:
        return self if hasattr(self, "coef_") else super().fit(features, scores)


class _Fit:
    """A game as its trend with size, plus a regression on words and pairs, plus what those two miss."""

    def __init__(self, kept: np.ndarray, game: Game) -> None:
        shuffled = np.random.default_rng(0).permutation(kept)
        is_inner = shuffled.any(1) & ~shuffled.all(1)
        some = shuffled[np.argsort(is_inner, kind="stable")[:_FITTED_ROWS]]  # with the empty and the full coalition
        self._game, self._means = game, means_by_size(kept, game(kept))
        self._trend = SizeTrend.fitted(some, game(some))
        self.regression = _FittedOnce(alpha=30).fit(_words_and_pairs(some), self._less_trend(some))

    def indices(self, estimator: shapiq.ProxySHAP, budget: int) -> np.ndarray:
        """Those of the words, and then those of the pairs."""
        found, words = estimator.approximate(budget, self._less_trend), range(estimator.n)
        sampled = [found[subset] for order in (1, 2) for subset in combinations(words, order)]
        return np.concatenate([self._trend.shapley_values(), self._trend.pair_values()]) + sampled

    def squared_errors(self, kept: np.ndarray) -> np.ndarray:
        """Summed over these coalitions: of the whole fit, and of the mean score of each size alone."""
        errors = np.zeros(2)
        for start in range(0, len(kept), _FITTED_ROWS):
            part = kept[start : start + _FITTED_ROWS]
            errors[0] += np.square(self._less_trend(part) - self.regression.predict(_words_and_pairs(part))).sum()
            errors[1] += np.square(self._game(part) - self._means[part.sum(1)]).sum()
        return errors

    def _less_trend(self, kept: np.ndarray) -> np.ndarray:
        return self._game(kept) - self._trend(kept)


def _words_and_pairs(kept: np.ndarray) -> np.ndarray:
    """The columns that ProxySHAP gives a linear regression."""
    return PolynomialFeatures(2, interaction_only=True, include_bias=False).fit_transform(kept)


def _without(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    known = set(map(bytes, others))
    return rows[[bytes(row) not in known for row in rows]]


def _exact(scores: np.ndarray) -> Estimates:
    n, effects = transforms.player_count(scores), transforms.mobius(scores)
    words, pairs = transforms.shapley_interaction(effects, 1), np.zeros((n, n))
    if n > 1:
        pairs[np.tril_indices(n, -1)] = transforms.shapley_interaction(effects, 2)  # in the order of their subsets
    pair_values = pairs.T[np.triu_indices(n, 1)]
    return Estimates(words, np.zeros(n), pair_values, np.zeros_like(pair_values), len(scores))
