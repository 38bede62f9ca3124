"""From features to scores, in float64 and on the model's device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from focality.models.forward_pass import ForwardPass
from focality.probe.rows import Part, Rows

VANISHING = 1e-5  # a shift this short, relative to the empty row's feature, is rounding noise

# Each takes d_N·d_T, ‖d_N‖² and ‖d_T‖², where d_T is f(x_T) - f(x_∅).
_FORMULAS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "cosine": lambda dot, full, masked: dot / (full * masked).sqrt(),
    "projection": lambda dot, full, masked: dot / full,
}


def feature_score(name: str, dot: Tensor, full: Tensor, masked: Tensor, empty: Tensor) -> Tensor:
    """The score, or 0 where a shift vanishes beside `empty`, which is ‖f(x_∅)‖²."""
    vanishes = torch.minimum(full, masked) <= VANISHING**2 * empty
    return torch.where(vanishes, 0.0, _FORMULAS[name](dot, full, masked))


class FeatureScorer:
    """Scores the cells of one part from its rows' features.

    A row serves many cells, so the shifts d_T are never formed. Their products follow from one small
    matrix product of the rows with the anchors; float64 has digits to spare for the subtraction.
    """

    def __init__(self, forward: ForwardPass, rows: Rows, part: Part) -> None:
        prompts, prompt = np.unique(part.prompt, return_inverse=True)
        empties, empty = np.unique(rows.empty[prompts], return_inverse=True)
        self._full, self._empties, self._empty, self._prompt, self._row = map(
            forward.tensor, (rows.full[prompts], empties, empty, prompt, part.row)
        )

    def __call__(self, names: list[str], features: Tensor, anchors: Tensor) -> list[Tensor]:
        """[rows, width] and [anchors, width] to a [cells] tensor for each name."""
        features, empties = features.double(), anchors[self._empties].double()
        shifts = anchors[self._full].double() - empties[self._empty]  # d_N, [prompts, width]
        row, prompt, empty = self._row, self._prompt, self._empty[self._prompt]
        products = features @ torch.cat([shifts, empties]).T
        dot = products[row, prompt] - (shifts * empties[self._empty]).sum(1)[prompt]
        base = _squared(empties)[empty]
        masked = _squared(features)[row] - 2 * products[row, len(shifts) + empty] + base
        return [feature_score(name, dot, _squared(shifts)[prompt], masked, base) for name in names]


def _squared(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=-1).square()


def log_odds(forward: ForwardPass, hidden: Tensor, row: np.ndarray, tokens: Tensor) -> Tensor:
    """log(p / (1 - p)) of `tokens[cell]` after `hidden[row[cell]]`. `row` is in rising order."""
    results = []
    for start in range(0, len(hidden), 256):  # logits are wide
        cells = slice(*np.searchsorted(row, [start, start + 256]))
        rows, token = forward.tensor(row[cells] - start), tokens[cells]
        logits = forward.logits(hidden[start : start + 256])
        chosen, (top, best) = logits[rows, token].double(), logits.max(1)
        # 1 - p is summed, not subtracted, for the one token whose p may round to 1.
        second = logits.scatter_(1, best[:, None], -torch.inf).amax(1, keepdim=True)
        rest = second[:, 0].double() + logits.sub_(second).exp_().sum(1).double().log()
        total = torch.logaddexp(top.double(), rest)[rows]
        others = torch.where(token == best[rows], rest[rows], total + torch.log1p(-(chosen - total).exp()))
        results.append(chosen - others)
    return torch.cat(results)


def answer_log_odds(forward: ForwardPass, hidden: Tensor, rows: Rows, part: Part) -> Tensor:
    """[layers, rows, width] to [cells, layers]: the log-odds of each cell's target, or its logit less the contrast's.

    All layers go through the head together, since a pack has too few rows to pay for reading its matrix.
    """
    targets, contrasts = rows.targets[part.prompt], rows.contrasts[part.prompt]
    layers = len(hidden)
    scores = hidden.new_empty(layers, len(part.cells), dtype=torch.float64)
    if (alone := contrasts < 0).any():
        needed, row = np.unique(part.row[alone], return_inverse=True)
        stacked = hidden[:, forward.tensor(needed)].flatten(0, 1)
        stacked_row = (np.arange(layers)[:, None] * len(needed) + row).ravel()
        found = log_odds(forward, stacked, stacked_row, forward.tensor(np.tile(targets[alone], layers)))
        scores[:, forward.tensor(alone)] = found.view(layers, -1)
    if (paired := ~alone).any():
        tokens, column = np.unique([targets[paired], contrasts[paired]], return_inverse=True)
        logits = forward.some_logits(hidden.flatten(0, 1), forward.tensor(tokens)).unflatten(0, (layers, -1))
        pairs = logits[:, forward.tensor(part.row[paired]), forward.tensor(column.reshape(2, -1))].double()
        scores[:, forward.tensor(paired)] = pairs[:, 0] - pairs[:, 1]
    return scores.T
