"""The distinct masked rows of a group of prompts, in tree order, and their division into packs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from focality.models import tree
from focality.models.tokens import FIXED, Encoded

FEW_CELLS = 128  # so few chosen ones are all run as anchors, which saves a pass over the weights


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


class Rows:
    """The prompts "2 plus" and "3 plus" have 8 cells, but only 6 distinct rows. With _ for the mask:

        _ ─┬─ _       an anchor: the empty row of both
           └─ plus    one row for a cell of each
        2 ─┬─ _
           └─ plus    an anchor: the full row of "2 plus"
        3 ─┬─ _
           └─ plus    an anchor: the full row of "3 plus"

    The anchors are numbered and run first. Every other row is scored against them as it is produced, so its features
    are never kept. The rows leave out the `stem`, the fixed text that all the prompts begin with.
    """

    def __init__(
        self, prompts: Sequence[Encoded], mask: int, stem: int = 0, subsets: Sequence[np.ndarray] = ()
    ) -> None:
        """With some `subsets` of each prompt, from ∅ to all, only those are its cells."""
        are_few = 0 < sum(map(len, subsets)) <= FEW_CELLS
        subsets = subsets or [np.arange(prompt.subsets) for prompt in prompts]
        self.stem = prompts[0].ids[:stem]
        tails = [Encoded(prompt.ids[stem:], prompt.owners[stem:]) for prompt in prompts]
        self.starts = np.cumsum([0, *map(len, subsets)])  # each prompt's first cell
        # For each prompt, the answer's token and the contrast's, or -1.
        self.targets = np.array([-1 if prompt.target is None else prompt.target for prompt in prompts])
        self.contrasts = np.array([-1 if prompt.contrast is None else prompt.contrast for prompt in prompts])
        # Millions of rows hold a few dozen distinct tokens, so they are stored as small codes into this.
        self._vocabulary = np.unique([mask, *(token for tail in tails for token in tail.ids)])

        rows, row_of_cell, cells_by_row = _distinct(self._row_for_each_cell(tails, mask, subsets))

        full_cells, empty_cells = self.starts[1:] - 1, self.starts[:-1]
        is_anchor = np.full(len(rows), are_few)
        is_anchor[row_of_cell[full_cells]] = is_anchor[row_of_cell[empty_cells]] = True
        self.anchor_count = int(is_anchor.sum())
        anchor_number = np.cumsum(is_anchor) - 1
        self.full = anchor_number[row_of_cell[full_cells]]  # [prompts]: rows, all below `anchor_count`
        self.empty = anchor_number[row_of_cell[empty_cells]]

        anchors_first = np.argsort(~is_anchor, kind="stable")
        self._rows = rows[anchors_first]
        self._cells = cells_by_row[np.argsort(~is_anchor[row_of_cell[cells_by_row]], kind="stable")]
        self._first_cell = np.append(0, np.cumsum(np.bincount(row_of_cell)[anchors_first]))  # of each row, in `_cells`
        anchors, others = np.split(self._rows, [self.anchor_count])
        self._nodes = np.concatenate([tree.new_nodes(part).sum(1, np.int32) for part in (anchors, others)])

    def _row_for_each_cell(self, prompts: Sequence[Encoded], mask: int, subsets: Sequence[np.ndarray]) -> np.ndarray:
        dtype = np.min_scalar_type(-len(self._vocabulary))
        width = max(len(prompt.ids) for prompt in prompts)
        rows = np.full((self.starts[-1], width), tree.PAD, dtype, order="F")  # they are sorted column by column
        for start, prompt, its_subsets in zip(self.starts, prompts, subsets, strict=False):
            codes = np.searchsorted(self._vocabulary, [mask, *prompt.ids]).astype(dtype)
            own = masked_rows(codes[1:], prompt.owners, codes[0], its_subsets)
            rows[start : start + len(own), : len(prompt.ids)] = own
        return rows

    @property
    def nodes(self) -> int:
        return int(self._nodes.sum())

    @property
    def tokens(self) -> int:
        """The cost of running each distinct row by itself."""
        return int(tree.lengths(self._rows).sum()) + len(self._rows) * len(self.stem)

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


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct rows in tree order; where each given row is among them; and the given rows in that order."""
    order = tree.tree_order(rows)
    rows = np.ascontiguousarray(rows)[order]
    is_first = np.append(True, (rows[1:] != rows[:-1]).any(1))
    position = np.empty(len(rows), np.int64)
    position[order] = np.cumsum(is_first) - 1
    return rows[is_first], position, order
