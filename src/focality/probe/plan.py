"""Which rows to run, in which packs. A plan depends on the prompts alone, so every epoch reuses it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from focality.models import tree
from focality.models.tokens import FIXED, Encoded


class Part(NamedTuple):
    """Distinct rows, and the cells that they fill. A cell is one subset of one prompt."""

    rows: np.ndarray  # [rows, length]
    cells: np.ndarray  # [cells], counted through all prompts
    row: np.ndarray  # [cells]: each cell's row in `rows`
    prompt: np.ndarray  # [cells]


def masked_rows(tokens: np.ndarray, owners: Sequence[int], mask: int, subsets: np.ndarray) -> np.ndarray:
    """[subsets, length]: the prompt with the words outside each subset masked."""
    rows = np.empty((len(tokens), len(subsets)), tokens.dtype)
    for column, token, owner in zip(rows, tokens, owners, strict=True):
        column[:] = token if owner == FIXED else np.where(subsets >> owner & 1, token, mask)
    return rows.T


class Plan:
    """The distinct masked rows of all prompts, in tree order.

    The anchors, each prompt's full and empty row, run first: every other row is scored against them
    as it is produced, so features are never kept.
    """

    def __init__(self, prompts: Sequence[Encoded], mask: int) -> None:
        sizes = [2 << max(prompt.owners) for prompt in prompts]
        self.starts = np.cumsum([0, *sizes])  # each prompt's first cell
        self.tokens = sum(size * len(prompt.ids) for size, prompt in zip(sizes, prompts, strict=True))

        # Millions of rows hold a few dozen distinct tokens, so they are stored as small codes.
        self._vocabulary = np.unique([mask, *(token for prompt in prompts for token in prompt.ids)])
        dtype = np.min_scalar_type(-len(self._vocabulary))
        rows = np.full((self.starts[-1], max(len(p.ids) for p in prompts)), tree.PAD, dtype, order="F")
        for start, size, (ids, owners) in zip(self.starts, sizes, prompts, strict=False):
            codes = np.searchsorted(self._vocabulary, [mask, *ids]).astype(dtype)
            rows[start : start + size, : len(ids)] = masked_rows(codes[1:], owners, codes[0], np.arange(size))

        order = tree.tree_order(rows)
        rows = np.ascontiguousarray(rows)[order]
        distinct = np.append(True, (rows[1:] != rows[:-1]).any(1))
        row_of = np.empty(len(rows), np.int64)
        row_of[order] = np.cumsum(distinct) - 1
        rows = rows[distinct]

        anchors = np.stack([row_of[self.starts[1:] - 1], row_of[self.starts[:-1]]])
        is_anchor = np.zeros(len(rows), bool)
        is_anchor[anchors] = True
        anchors_first = np.argsort(~is_anchor, kind="stable")
        renumbered = np.argsort(anchors_first, kind="stable")
        self.full, self.empty = renumbered[anchors]  # [prompts]: rows, all below `anchor_count`
        self.anchor_count = int(is_anchor.sum())
        self._rows = rows[anchors_first]
        self._cells = order[np.argsort(~is_anchor[row_of[order]], kind="stable")]  # grouped by row
        self._first_cell = np.append(0, np.cumsum(np.bincount(row_of)[anchors_first]))
        self._nodes = np.concatenate(
            [tree.new_nodes(part).sum(1, np.int32) for part in np.split(self._rows, [self.anchor_count])]
        )

    @property
    def nodes(self) -> int:
        """The probe's cost, as `tokens` is that of running every row by itself."""
        return int(self._nodes.sum())

    def nodes_in(self, rows: slice) -> int:
        return int(self._nodes[rows].sum())

    def packs(self, size: int) -> tuple[list[slice], list[slice]]:
        """The anchors' rows and the other rows, each cut into packs of about `size` nodes."""
        first = self.anchor_count
        others = tree.divide_rows(self._nodes[first:], size)
        return tree.divide_rows(self._nodes[:first], size), [slice(first + s.start, first + s.stop) for s in others]

    def cells(self, rows: slice) -> np.ndarray:
        return self._cells[self._first_cell[rows.start] : self._first_cell[rows.stop]]

    def part(self, rows: slice) -> Part:
        codes, cells = self._rows[rows], self.cells(rows)
        return Part(
            rows=np.where(codes == tree.PAD, tree.PAD, self._vocabulary[codes]),
            cells=cells,
            row=np.repeat(np.arange(len(codes)), np.diff(self._first_cell[rows.start : rows.stop + 1])),
            prompt=np.searchsorted(self.starts, cells, side="right") - 1,
        )
