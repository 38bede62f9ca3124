"""Activation patching: how far one activation of a donor moves the model toward the donor's answer."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from focality.errors import InputError
from focality.journal import Arrays, Journal
from focality.models import tree
from focality.models.check import OUT_OF_MEMORY, CheckedModel
from focality.models.comparison import Work, distance
from focality.models.forward_pass import ForwardPass, Patch, Places
from focality.models.kernels import full_precision
from focality.probe.patch_pairs import NoPair, Pair
from focality.probe.patch_tables import Patching, is_weak, patch_tables
from focality.team import Team
from focality.terminal import progress

LATE_START_TOLERANCE = 1e-3  # for a `distance`
_UNPATCHED = -1  # in the place of a tap


def patch_nodes(pairs: Sequence[Pair | NoPair], taps: int, layers: int) -> int:
    """On average, a patched node passes through half of the layers."""
    return sum(pair.nodes(taps) for pair in pairs if isinstance(pair, Pair)) * (layers + 1) // 2


def patch(
    model: CheckedModel,
    planned: Sequence[Pair | NoPair],
    taps: Sequence[str],
    arithmetic: str,
    team: Team,
    label: str | None,
    journal: Journal,
) -> Patching:
    pairs = [pair for pair in planned if isinstance(pair, Pair)]
    nodes = np.array([pair.nodes(len(taps)) for pair in pairs])
    rows = [asked.ids for pair in pairs for asked in (pair.own, pair.other)]
    plain = len(taps) * model.parts.layers * sum(len(pair.positions) * len(pair.own.ids) for pair in pairs)
    work = patch_nodes(pairs, len(taps), model.parts.layers)
    model.check(Work("Patching", rows, work, lambda: plain / work))
    forward = model.forward_pass(arithmetic)

    pieces = {f"pairs {part.start}-{part.stop}": part for part in tree.divide_rows(nodes, forward.pack_size)}
    found: dict[int, Arrays] = {}
    with full_precision(forward.device), progress(label, int(nodes.sum())) as advance:
        for part, arrays in team.map(lambda part: _Piece(forward, pairs[part], taps).run(), pieces, journal):
            for i, gap in enumerate(arrays["gaps"]):
                found[part.start + i] = {"gap": gap, "shares": arrays["shares"][i]}
            advance(nodes[part].sum())
    return patch_tables(planned, [found[i] for i in range(len(pairs))], taps)


class _Piece:
    """A few pairs. They run as they are, and then layer by layer with a row for each tap and token."""

    def __init__(self, forward: ForwardPass, pairs: Sequence[Pair], taps: Sequence[str]) -> None:
        self._forward, self._pairs, self._taps = forward, pairs, taps
        self._stem, self._rows = tree.with_stem([p.own.ids for p in pairs] + [p.other.ids for p in pairs])
        self._tokens, self._target_columns = np.unique(
            [[pair.own.target for pair in pairs], [pair.other.target for pair in pairs]], return_inverse=True
        )
        is_token = self._rows != tree.PAD
        self._place = np.where(is_token, np.cumsum(is_token).reshape(is_token.shape) - 1, 0)  # among the features
        self._starts_late = True
        self._features: dict[tuple[str, int], Tensor] = {}

        def take(tap: str, layer: int, features: Tensor) -> None:
            self._features[tap, layer] = features

        forward.read(self._rows, {"residual", *taps}, take, self._stem, Places(*is_token.nonzero()))
        self._outputs = self._features["residual", forward.layers - 1][forward.tensor(self._place.max(1))]

    def run(self) -> Arrays:
        """Each pair's gap, and [pairs, taps, layers, tokens from the end] shares of it."""
        count, layers = len(self._pairs), self._forward.layers
        own, other = self._differences(self._outputs, np.tile(np.arange(count), 2)).reshape(2, count)
        gaps = other - own
        if not np.isfinite(gaps).all():
            raise InputError("The model's activations are not finite on a prompt that is to be patched.")
        shares = np.zeros((count, len(self._taps), layers, self._rows.shape[1]))
        variants = self._variants(np.flatnonzero(~is_weak(gaps)))
        lengths = tree.lengths(self._rows)
        nodes = lengths[variants[:, 0]] - variants[:, 2]
        for part in tree.divide_rows(nodes, 2 * self._forward.pack_size):
            pair, tap, position = variants[part].T
            for layer in reversed(range(layers)):
                moved = self._differences(self._patched(variants[part], layer), pair) - own[pair]
                shares[pair, tap, layer, lengths[pair] - 1 - position] = moved / gaps[pair]
        return {"gaps": gaps, "shares": shares}

    def _variants(self, pairs: np.ndarray) -> np.ndarray:
        """[variants, 3]: a pair, a tap and a position behind the stem."""
        variants = [
            (pair, tap, position - len(self._stem))
            for pair in pairs
            for position in self._pairs[pair].positions
            for tap in range(len(self._taps))
        ]
        return np.array(variants, np.int64).reshape(-1, 3)

    def _patched(self, variants: np.ndarray, layer: int) -> Tensor:
        """The last block's output for each variant.

        The layers below the patch need not run, unless they hand on more than their output, such as their keys. An
        unpatched row shows whether they do. The top layer comes first, so that no block can have kept anything of
        these rows from an earlier pass.
        """
        pair, tap, position = np.vstack([variants, [variants[0, 0], _UNPATCHED, 0]]).T
        values = {}
        for index, name in enumerate(self._taps):
            [own] = (tap == index).nonzero()
            of_donor = self._place[len(self._pairs) + pair[own], position[own]]
            values[name] = Places(own, position[own]), self._features[name, layer][self._forward.tensor(of_donor)]
        rows = self._rows[pair]
        if layer and self._starts_late:
            late = Patch(layer, values, self._features["residual", layer - 1], self._place[pair])
            outputs = self._tried(rows, late)
            if outputs is not None and distance(outputs[-1], self._outputs[pair[-1]]) <= LATE_START_TOLERANCE:
                return outputs[:-1]
            self._starts_late = False
        return self._forward.patched(rows, self._stem, Patch(layer, values))[:-1]

    def _tried(self, rows: np.ndarray, patch: Patch) -> Tensor | None:
        try:
            return self._forward.patched(rows, self._stem, patch)
        except OUT_OF_MEMORY:
            raise
        except Exception:  # a block may fail in any way without what the earlier ones leave for it
            return None

    def _differences(self, hidden: Tensor, pair: np.ndarray) -> np.ndarray:
        """The logit of the donor's target, less that of the problem's own."""
        logits = self._forward.some_logits(hidden, self._forward.tensor(self._tokens)).double().cpu().numpy()
        own, other = logits[np.arange(len(pair)), self._target_columns.reshape(2, -1)[:, pair]]
        return other - own
