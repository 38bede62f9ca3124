"""AND-OR interactions: the sparse explanation of one game. docs/and_or.md defines them."""

from numbers import Real
from typing import Literal, NamedTuple

import numpy as np

from focality.errors import InputError
from focality.games import transforms

MAX_PLAYERS = 12  # each further player takes up to 8 times the time and 4 times the memory
TOLERANCE = 0.04  # of |v(N) - v(∅)|
SALIENCE = 0.05  # of the largest effect


class Rule(NamedTuple):
    kind: Literal["AND", "OR"]
    subset: int  # bit i is word i
    effect: float


class AndOr(NamedTuple):
    """An AND effect counts when all words of its set are kept, and an OR effect when any of them is.

    >>> either = solve(np.array([0.0, 1, 1, 1]), tolerance=0)
    >>> [(kind, subset, round(effect, 6)) for kind, subset, effect in either.rules()]
    [('OR', 3, 1.0)]
    """

    and_effects: np.ndarray  # A, float64 [2**n]; bit i of the index is word i
    or_effects: np.ndarray  # O, likewise; 0 for a single word, whose effect is in A
    gap: float  # ‖A‖₁ + ‖O‖₁ is proved to be at most (1 + gap) times the optimum
    tolerance: float  # τ

    def scores(self) -> np.ndarray:
        """What the effects add up to for every set of kept words, without v(∅)."""
        return transforms.and_or_scores(np.stack([self.and_effects, self.or_effects]))

    def rules(self) -> list[Rule]:
        """The salient effects, strongest first. Among equals AND comes before OR, then the lower `subset`."""
        effects = np.concatenate([self.and_effects, self.or_effects])
        sizes = np.abs(effects)
        if not sizes.any():
            return []
        shares = np.round(sizes / sizes.max(), 6)  # so that the solver's last digits decide no tie
        strongest_first = np.argsort(-shares, kind="stable")
        salient = strongest_first[shares[strongest_first] > SALIENCE].tolist()
        sets = len(self.and_effects)
        return [Rule("AND" if i < sets else "OR", i % sets, float(effects[i])) for i in salient]


def solve(scores: np.ndarray, tolerance: float = TOLERANCE) -> AndOr:
    """The canonical AND-OR interactions of one game, whose scores are [2**n]."""
    n = transforms.player_count(scores)
    if n > MAX_PLAYERS:
        raise InputError(
            f"AND-OR interactions take at most {MAX_PLAYERS} players, and this prompt has {n}. Group its words with "
            f"players={MAX_PLAYERS} in Probe, with --players {MAX_PLAYERS} in analyze.py, or by marking [[phrases]]."
        )
    if not isinstance(tolerance, Real) or not 0 <= tolerance < np.inf:
        raise InputError(f"The tolerance must be a finite number of at least 0, not {tolerance!r}.")
    if not np.isfinite(scores).all():
        raise InputError("AND-OR interactions need finite scores, and this game has some that are NaN or infinite.")

    from focality.games.and_or_program import certified_optimum

    gains = scores.astype(np.float64) - float(scores[0])
    effects, gap = certified_optimum(gains, allowance=float(tolerance) * abs(gains[-1]))
    effects.flags.writeable = False  # `Interactions` hands the same arrays to every caller
    return AndOr(effects[0], effects[1], gap, float(tolerance))
