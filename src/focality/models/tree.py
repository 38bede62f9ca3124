"""Rows of tokens as a prefix tree: a causal model computes the same thing for rows that start alike.

Rows are arrays [rows, length], padded on the right with PAD.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

PAD = -1
BLOCK = 32  # nodes that share one set of keys
_ANSWERS = 8  # the same for the nodes that continue answers, which are not each other's ancestors
LONG_STEM = 32  # tokens; a stem is a start that many rows share, and one this long is run once, apart from them


def padded(rows: Sequence[Sequence[int]]) -> np.ndarray:
    array = np.full((len(rows), max(map(len, rows))), PAD, np.int32)
    for target, row in zip(array, rows, strict=True):
        target[: len(row)] = row
    return array


def lengths(rows: np.ndarray) -> np.ndarray:
    return np.count_nonzero(rows != PAD, axis=1)


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many tokens both begin with."""
    unlike = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(unlike, min(len(first), len(second)))


def with_stem(rows: Sequence[Any]) -> tuple[list[int], np.ndarray]:
    """The long start that all the rows share, if they have one, and what is left of them."""
    first = np.asarray(rows[0])
    shared = min(map(len, rows)) - 1
    for row in rows:
        if shared < LONG_STEM:
            break
        shared = int(np.flatnonzero(first[:shared] != row[:shared]).min(initial=shared))
    stem = shared if shared >= LONG_STEM else 0
    return first[:stem].tolist(), padded([row[stem:] for row in rows])


def block_behind(stem: int, block: int = BLOCK) -> int:
    """Each block reads its own copy of a stem's keys, so behind a long stem the blocks are larger."""
    return block * max(1, stem // (4 * BLOCK))


def tree_order(rows: np.ndarray) -> np.ndarray:
    """The order that puts rows with a common prefix side by side."""
    return np.lexsort(rows.T[::-1])


def new_nodes(rows: np.ndarray) -> np.ndarray:
    """For rows in tree order, the tokens that the row before does not share."""
    new = np.ones_like(rows, bool)
    np.logical_or.accumulate(rows[1:] != rows[:-1], axis=1, out=new[1:])
    return np.logical_and(new, rows != PAD, out=new)


def divide_rows(nodes: np.ndarray, limit: int) -> list[slice]:
    """Cut rows that add this many nodes each into even runs of about `limit` nodes at most."""
    if not len(nodes):
        return []
    total = np.cumsum(nodes)
    parts = -(-total[-1] // limit)
    cuts = np.searchsorted(total, np.arange(1, parts) * total[-1] / parts, side="right")
    return [slice(a, b) for a, b in pairwise(np.unique([0, *cuts, len(nodes)]).tolist())]


@dataclass
class Pack:
    """Nodes for one forward pass, with what each attends to.

    The rows "a b c", "a b d" and "a e" are five nodes, numbered depth first:

        a0 ─┬─ b1 ─┬─ c2        paths: [0, 1, 2]
            │      └─ d3               [0, 1, 3]
            └─ e4                      [0, 4, PAD]

    Consecutive nodes form blocks. A node's ancestors are either in its own block or ancestors of the block's first
    node. With blocks of three, the second block is d3 and e4, and it reads a0, b1 and itself. So a block needs a few
    dozen keys, however large the pack is.
    """

    tokens: np.ndarray  # [nodes]
    depths: np.ndarray  # [nodes]
    keys: np.ndarray  # [blocks, keys]: the nodes that a block reads
    key_depths: np.ndarray  # [blocks, keys]
    visible: np.ndarray  # [blocks, queries, keys]: which of them each of its nodes attends to
    paths: np.ndarray  # [rows, length]: the node of each token of the rows, as they were given

    @property
    def leaves(self) -> np.ndarray:
        """Each row's last node."""
        return self.paths.max(1)

    @property
    def query_depths(self) -> np.ndarray:
        """[blocks, queries]. The last block is filled with its last node."""
        blocks, queries, _ = self.visible.shape
        return np.pad(self.depths, (0, blocks * queries - len(self.depths)), "edge").reshape(blocks, queries)

    @classmethod
    def of(cls, rows: np.ndarray, block: int = BLOCK) -> Self:
        order = tree_order(rows)
        rows = rows[order]
        is_new = new_nodes(rows)
        row_of, depths = np.nonzero(is_new)  # for each node, the first row that has it, and where
        paths = _paths(rows, is_new)
        keys, visible = _attention(paths, row_of, depths, block)
        return cls(rows[is_new], depths, keys, depths[keys], visible, paths[np.argsort(order)])

    def after(self, nodes: int) -> Self:
        """Numbered on from the nodes that are in memory."""
        return replace(self, keys=self.keys + nodes, paths=np.where(self.paths == PAD, PAD, self.paths + nodes))

    def behind(self, stem: int) -> Self:
        """With the first `stem` nodes in memory as every node's ancestors. `paths` leave them out."""
        blocks, queries, _ = self.visible.shape
        ahead = np.tile(np.arange(stem), (blocks, 1))
        keys, key_depths = np.hstack([ahead, self.keys]), np.hstack([ahead, self.key_depths + stem])
        visible = np.concatenate([np.ones((blocks, queries, stem), bool), self.visible], 2)
        return replace(self, depths=self.depths + stem, keys=keys, key_depths=key_depths, visible=visible)

    def rounded_up(self, nodes: int) -> Self:
        """With unread nodes and keys added, so that packs come in the few shapes that CUDA graphs need."""
        count = len(self.tokens) + -len(self.tokens) % nodes
        blocks, keys = (0, count // BLOCK - len(self.keys)), (0, -self.keys.shape[1] % BLOCK)
        tokens, depths = (np.pad(values, (0, count - len(values)), "edge") for values in (self.tokens, self.depths))
        own_keys, key_depths = (np.pad(values, (blocks, keys), "edge") for values in (self.keys, self.key_depths))
        visible = np.pad(self.visible, ((0, 0), (0, 0), keys))
        visible = np.concatenate([visible, np.tile(visible[-1, -1], (blocks[1], BLOCK, 1))])  # as the last node sees
        return type(self)(tokens, depths, own_keys, key_depths, visible, self.paths)

    @classmethod
    def continuing(cls, paths: np.ndarray, tokens: np.ndarray, nodes: int, stem: int = 0) -> Self:
        """One more token for each of these paths through the `nodes` that have already run."""
        depths = (paths != PAD).sum(1)
        paths = np.hstack([paths, nodes + np.arange(len(paths))[:, None]])
        # Neighbouring paths start alike, so a few of them share one set of keys.
        size = block_behind(stem, _ANSWERS)
        blocks = np.pad(paths, ((0, -len(paths) % size), (0, 0)), "edge").reshape(-1, size, paths.shape[1])
        distinct = [np.unique(block[block != PAD]) for block in blocks]
        keys = padded([own.tolist() for own in distinct])
        visible = np.zeros((len(blocks), size, keys.shape[1]), bool)
        key_depths = np.zeros(keys.shape, np.int64)
        for block, own, sees, own_depths in zip(blocks, distinct, visible, key_depths, strict=True):
            query, column = np.nonzero(block != PAD)  # a shorter path has a gap before its new nodes
            key = np.searchsorted(own, block[query, column])
            sees[query, key] = True
            own_depths[key] = (block != PAD).cumsum(1)[query, column] - 1
        return cls(tokens, depths, np.maximum(keys, 0), key_depths, visible, paths).behind(stem)


def _paths(rows: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """The node of each token of rows in tree order. A token that is not new has the node of the token above it."""
    paths = np.full(rows.shape, PAD)
    paths[is_new] = np.arange(np.count_nonzero(is_new))
    return np.where(rows == PAD, PAD, np.maximum.accumulate(paths))


def _attention(paths: np.ndarray, row_of: np.ndarray, depths: np.ndarray, block: int) -> tuple[np.ndarray, np.ndarray]:
    """A pack's `keys` and `visible`."""
    count = len(depths)
    slots = np.arange(count + -count % block).reshape(-1, block)
    queries = np.minimum(slots, count - 1)  # the last block is filled with its last node

    first = queries[:, 0]
    deepest = depths[first].max()
    levels = np.arange(deepest + -(deepest + block) % 16)  # attention is faster on whole vectors of keys
    ancestors = np.maximum(
        paths[row_of[first, None], np.minimum(levels, deepest)], 0
    )  # padded to the deepest block's number
    keys = np.hstack([ancestors, queries])
    is_real = np.hstack([levels < depths[first, None], slots < count])

    # A query sees a key if its own row passes through that key, at or before the query.
    node_at_keys_depth = paths[row_of[queries][:, :, None], depths[keys][:, None, :]]
    on_its_row = node_at_keys_depth == keys[:, None, :]
    not_after_it = keys[:, None, :] <= queries[:, :, None]
    return keys, on_its_row & not_after_it & is_real[:, None, :]
