"""The few rows that a model is checked on, what is read of them, and how far two such readings are apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from focality.errors import InputError
from focality.models.forward_pass import ForwardPass, Places
from focality.models.plain_pass import PlainPass, append_to
from focality.models.rounding_watch import RoundingWatch
from focality.models.tree import common_length, padded

TAIL = 32  # the tokens at the end of each row whose taps are compared
LAST = 2  # and those whose logits are
LOGITS = "logits", 0
Values = dict[tuple[str, int], Tensor]  # for a tap and a layer, [places, width]


class Work(NamedTuple):
    """What a model is about to be run on."""

    name: str
    rows: Sequence[Sequence[int]]
    tokens: float  # roughly how many will pass through the model
    saving: Callable[[], float]  # the tokens of plain batches for each node of the tree
    mask: int = 0  # a token that takes the place of others


@dataclass(frozen=True)
class Sample:
    """The longest row, and then a sibling that branches off from it."""

    rows: list[list[int]]

    @classmethod
    def of(cls, work: Work, *, thorough: bool) -> Self:
        """Each further length costs a pass over the weights, so only a `thorough` sample has any.

        It also has a row that shares no node with the first, so that no token's place in the pack is its position.
        """
        by_length = {len(row): list(row) for row in reversed(work.rows)}
        lengths = sorted(by_length, reverse=True)
        longest = by_length[lengths[0]]
        if len(longest) < 3:
            longest = (longest * 3)[:3]

        def masked_at(position: int) -> list[int]:
            other = next(token for token in (work.mask, 0, 1) if token >= 0 and token != longest[position])
            return [*longest[:position], other, *longest[position + 1 :]]

        rows = [longest, masked_at(max(1, len(longest) - 4))]
        if thorough:
            shorter = {lengths[len(lengths) // 2], lengths[-1]} - {len(longest)}
            rows += [masked_at(0), *(by_length[length] for length in sorted(shorter))]
        return cls(rows)

    def own_values(self, plain: PlainPass) -> Values:
        """By the model's whole forward pass."""
        found: dict[tuple[str, int], list[Tensor]] = {}
        take = partial(append_to, found)
        with RoundingWatch() as watch:
            for batch in self._batches(plain.takes_one_row):
                places = _places(batch, TAIL)
                plain.whole(np.array(batch), places.rows * len(batch[0]) + places.positions, take, LAST)
        if watch.rounded_to:
            raise InputError(f"it rounds its activations to {watch.rounded_to}, which makes high orders noise")
        values = {site: torch.cat(parts) for site, parts in found.items()}
        if not all(value.isfinite().all() for site, value in values.items() if site != LOGITS):
            raise InputError("its activations are not finite")
        return values

    def values(self, forward: ForwardPass) -> Values:
        """In the way that the probe would get them."""
        found = Values()

        def take(tap: str, layer: int, features: Tensor) -> None:
            found[tap, layer] = features

        forward.read(padded(self.rows), forward.parts.taps, take, places=_places(self.rows, TAIL))
        if forward.parts.head_weights:
            found[LOGITS] = forward.logits(self.before_the_logits(found))
        return found

    def before_the_logits(self, values: Values) -> Tensor:
        """The last block's output at the tokens whose logits are compared."""
        tapped = _places(self.rows, TAIL)
        lengths = np.array([len(row) for row in self.rows])[tapped.rows]
        return _last_output(values)[np.flatnonzero(tapped.positions >= lengths - LAST).tolist()]

    @property
    def last_logits(self) -> np.ndarray:
        """Among the logits, those of each row's last token."""
        return np.cumsum([min(LAST, len(row)) for row in self.rows]) - 1

    def gap_before_the_branch(self, values: Values) -> float:
        """Between the first row and its sibling, where they are still the same. A causal model has none."""
        first, sibling = self.rows[:2]
        tail = min(TAIL, len(first))
        shared = common_length(first[-tail:], sibling[-tail:])
        outputs = _last_output(values)
        return distance(outputs[:shared], outputs[tail : tail + shared])

    def _batches(self, singly: bool) -> list[list[list[int]]]:
        longest = [row for row in self.rows if len(row) == len(self.rows[0])]
        return [[row] for row in self.rows] if singly else [longest, *([row] for row in self.rows[len(longest) :])]


def distance(found: Tensor, own: Tensor) -> float:
    """The largest among the vectors, as a share of the length of the model's own.

    A model may ban tokens with a logit of -inf or thereabouts, which is left out of that length.
    """
    gaps = torch.where(found == own, 0, found.double() - own).norm(dim=-1)
    lengths = torch.where(own > -1e9, own, 0).double().norm(dim=-1)
    return float((gaps / lengths.clamp(min=1e-30)).nan_to_num(nan=1e30, posinf=1e30).max())


def distances(found: Values, own: Values) -> dict[str, float]:
    """By a description of each place, in the order of the forward pass."""
    names = {site: "the logits" if site == LOGITS else f"the tap {site[0]} of layer {site[1] + 1}" for site in own}
    return {names[site]: distance(found[site], values) for site, values in own.items()}


def _last_output(values: Values) -> Tensor:
    return values[max(site for site in values if site[0] == "residual")]


def _places(rows: Sequence[Sequence[int]], last: int) -> Places:
    pairs = [(i, position) for i, row in enumerate(rows) for position in range(max(0, len(row) - last), len(row))]
    return Places(*np.array(pairs).T)
