"""The exact interactions between the words of one prompt."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from focality.errors import InputError, require_choice
from focality.games import transforms
from focality.games.and_or import TOLERANCE, AndOr, solve
from focality.games.focality import Profile, Strengths
from focality.games.naming import chosen_layer, labels_of
from focality.games.roles import Typology, set_types

if TYPE_CHECKING:
    import shapiq

ROUNDING = 1e-6  # about that of a score in float32


class Interaction(NamedTuple):
    subset: int  # bit i is word i
    words: tuple[str, ...]
    type: str
    effect: float


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """One game for each layer. Arrays have a row for each layer; a `layer` argument counts from 1.

    >>> x = Interactions(("2", "plus"), ("operand", "operator"), np.array([[0, 0.25, 0.125, 1]]))
    >>> x.top(1)
    [Interaction(subset=3, words=('2', 'plus'), type='operand_operator', effect=0.625)]
    >>> x.shapley_values()
    array([[0.5625, 0.4375]])
    """

    words: tuple[str, ...]
    roles: tuple[str, ...]
    scores: np.ndarray  # v, float64 [layers, 2**n]; bit i of the index is word i
    token_ids: tuple[int, ...] = ()  # the probed sequence, unmasked
    sequence: str | None = None  # its text
    target: str | None = None  # the token that is explained; None for a score of features
    contrast: str | None = None  # the token whose logit is subtracted from the target's

    def __post_init__(self) -> None:
        n = len(self.words)
        if len(self.roles) != n or self.scores.shape[1:] != (1 << n,):
            raise InputError(f"{n} words need {n} roles and scores of shape [layers, {1 << n}].")
        Typology.of(self.roles)

    def __repr__(self) -> str:
        target = "" if self.target is None else f", target={self.target!r}"
        return f"Interactions(words={self.words}, layers={len(self.scores)}{target})"

    @property
    def types(self) -> tuple[str, ...]:
        """The types that a set of these words can have."""
        return Typology.of(self.roles).types

    @cached_property
    def effects(self) -> np.ndarray:
        """I, shaped like `scores`."""
        return transforms.mobius(self.scores)

    @cached_property
    def strengths(self) -> Strengths:
        return Strengths(self.effects, self.roles)

    def profile(self) -> Profile:
        """What the tables keep. Unlike `strengths`, it leaves no array as large as the scores behind."""
        return Strengths(transforms.mobius(self.scores), self.roles).profile()

    @property
    def labels(self) -> tuple[str, ...]:
        """The words, with repeated ones told apart: is₍₁₎ and is₍₂₎."""
        return labels_of(self.words)

    def focality_by_type(self) -> dict[str, np.ndarray]:
        """R of each type, [layers]."""
        return dict(zip(self.types, self.strengths.by_type().T, strict=True))

    def focality_by_order(self) -> np.ndarray:
        """κ, [layers, n]; column m - 1 is order m."""
        return self.strengths.by_order()

    def top(self, k: int = 10, layer: int | None = None) -> list[Interaction]:
        """The k sets with the largest |I_S| at a layer (by default the last), strongest first."""
        if k < 1:
            raise InputError(f"k must be at least 1, not {k}.")
        effects, types, labels = self.at(layer), set_types(self.roles), self.labels
        return [
            Interaction(s, tuple(labels[i] for i in members(s)), self.types[types[s]], float(effects[s]))
            for s in np.argsort(-np.abs(effects), kind="stable")[:k].tolist()
        ]

    def shapley_values(self) -> np.ndarray:
        """[layers, n]."""
        return transforms.shapley_interaction(self.effects, 1)

    def shapley_interaction_index(self, order: int) -> np.ndarray:
        """[layers, 2**n]: the index of every set of 1 to `order` words, and 0 for the rest."""
        index = np.zeros_like(self.effects)
        for size in (order, *range(1, order)):  # `order` first, so that a bad one is refused at once
            sets = transforms.sets_of_order(len(self.words), size)
            index[:, sets] = transforms.shapley_interaction(self.effects, size)
        return index

    def shapley_taylor(self, order: int) -> np.ndarray:
        """[layers, 2**n]: the Shapley-Taylor index of this order, which is 0 for larger sets."""
        return transforms.shapley_taylor(self.effects, order)

    def and_or(self, layer: int | None = None, tolerance: float = TOLERANCE) -> AndOr:
        """The AND-OR interactions at a layer, by default the last. Each is solved once and then remembered."""
        row = chosen_layer(layer, len(self.scores)) - 1
        if (row, tolerance) not in self._and_ors:
            self._and_ors[row, tolerance] = solve(self.scores[row], tolerance)
        return self._and_ors[row, tolerance]

    @cached_property
    def _and_ors(self) -> dict[tuple[int, float], AndOr]:
        return {}

    def to_shapiq(self, layer: int | None = None, index: str = "Moebius", order: int = 2) -> "shapiq.InteractionValues":
        """One layer as shapiq's InteractionValues. `order` applies to the indices SII and STII."""
        import shapiq

        require_choice("index", index, ("Moebius", "SV", "SII", "STII"))
        n = len(self.words)
        order = {"Moebius": n, "SV": 1}.get(index, order)
        game = Interactions(self.words, self.roles, transforms.subset_sums(self.at(layer))[None])
        # At order n, Shapley-Taylor is the interactions themselves.
        values = (game.shapley_interaction_index if index in ("SV", "SII") else game.shapley_taylor)(order)[0]
        values[0] = game.scores[0, 0]
        sets = np.flatnonzero(transforms.orders(n) <= order).tolist()
        return shapiq.InteractionValues(
            values=values[sets],
            interaction_lookup={members(s): i for i, s in enumerate(sets)},
            index=index,
            min_order=0,
            max_order=order,
            n_players=n,
            estimated=False,
            baseline_value=float(values[0]),
        )

    def at(self, layer: int | None = None) -> np.ndarray:
        """I at one layer, by default the last."""
        return self.effects[chosen_layer(layer, len(self.scores)) - 1]


def members(subset: int) -> tuple[int, ...]:
    return tuple(i for i in range(subset.bit_length()) if subset >> i & 1)
