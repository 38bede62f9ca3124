"""The probe as a skilled user would write it: distinct prefixes, a position at a time, on the stock KV cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from benchmarks import reference
from focality.models.tokens import Encoded
from focality.models.tree import PAD, padded


@torch.no_grad()
def scores(model: Any, prompts: Sequence[Encoded], mask: int, batch_size: int) -> list[np.ndarray]:
    """All prompts share one tree. It is walked depth first, a batch of prefixes at a time, which bounds the memory."""
    every = padded([row for prompt in prompts for row in reference.all_rows(prompt, mask).tolist()])
    rows, row_of_cell = np.unique(np.pad(every, ((0, 0), (0, 1)), constant_values=PAD), axis=0, return_inverse=True)
    features: list[Tensor | None] = [None] * len(rows)

    def walk(members: np.ndarray, parents: np.ndarray, depth: int, past: list[tuple[Tensor, Tensor]]) -> None:
        """`members` are rows that go on, and `parents` says where each one's prefix is in `past`."""
        nodes, node_of = np.unique(np.stack([parents, rows[members, depth]], 1), axis=0, return_inverse=True)
        for chosen in np.array_split(np.arange(len(nodes)), -(-len(nodes) // batch_size)):
            parent, token = torch.from_numpy(nodes[chosen]).to(model.device).T
            cache = DynamicCache([(keys[parent], values[parent]) for keys, values in past] or None)
            found = reference.features(model, token[:, None], cache=cache)
            inside = (chosen[0] <= node_of) & (node_of <= chosen[-1])
            mine, node = members[inside], node_of[inside] - chosen[0]
            goes_on = rows[mine, depth + 1] != PAD
            for row, feature in zip(mine[~goes_on], found[node[~goes_on]], strict=True):
                features[row] = feature
            if goes_on.any():
                walk(mine[goes_on], node[goes_on], depth + 1, [(layer.keys, layer.values) for layer in cache.layers])

    walk(np.arange(len(rows)), np.zeros(len(rows), np.int64), 0, [])
    cells = np.split(row_of_cell, np.cumsum([prompt.subsets for prompt in prompts])[:-1])
    return [reference.score(torch.stack([features[row] for row in own])) for own in cells]
