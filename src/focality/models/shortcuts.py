"""The products that the first and the last block of a tree can leave out."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from focality.models.matrices import Lora, is_plain_linear
from focality.models.tree import Pack
from focality.models.tree_attention import TreeAttention


class _Nodes(NamedTuple):
    computed: Tensor
    spread: Tensor  # for every node, the place in `computed` of the one that stands for it


class Shortcuts:
    """Before any attention, nodes with the same token and depth are the same. After the last, only those that are read
    matter. So the matrices there multiply only some nodes, and the others get copies.
    """

    def __init__(self, blocks: nn.ModuleList, attention: TreeAttention, tensor: Callable[[np.ndarray], Tensor]) -> None:
        self._attention, self._tensor, self._depth = attention, tensor, len(blocks)
        self._last_block = set(blocks[-1].modules()) if len(blocks) > 1 else set()
        self._distinct: _Nodes | None = None
        self._read: _Nodes | None = None
        self._own = {module: module.forward for block in (blocks[0], blocks[-1]) for module in _matrices(block)}
        for module, forward in self._own.items():
            vars(module)["forward"] = partial(self._multiply, forward)

    def remove(self) -> None:
        """For blocks that run again later."""
        for module, forward in self._own.items():
            vars(module)["forward"] = forward

    def begin(self, pack: Pack, read: np.ndarray) -> None:
        identity = pack.tokens.astype(np.int64) << 32 | pack.depths
        _, first, same_as = np.unique(identity, return_index=True, return_inverse=True)
        self._distinct = None if torch.is_grad_enabled() else self._if_fewer(first, same_as)  # dropout tells them apart
        needed = np.unique(np.append(read, 0))
        self._read = self._if_fewer(needed, np.searchsorted(needed, np.arange(len(pack.tokens)), "right") - 1)

    def _if_fewer(self, computed: np.ndarray, spread: np.ndarray) -> _Nodes | None:
        return _Nodes(self._tensor(computed), self._tensor(spread)) if len(computed) < len(spread) else None

    def _multiply(self, forward: Callable[..., Tensor], x: Tensor, *others: Any) -> Tensor:
        attention = self._attention
        is_after_the_last = attention.calls == self._depth and attention.caller in self._last_block
        nodes = self._read if is_after_the_last else None if attention.calls else self._distinct
        if nodes is None or others or x.shape[:-1] not in ((len(nodes.spread),), (1, len(nodes.spread))):
            return forward(x, *others)
        return forward(x.index_select(-2, nodes.computed)).index_select(-2, nodes.spread)


def _matrices(module: Any) -> list[nn.Module]:
    """With LoRA's layers as a whole. An expert's rows are not the nodes, though there may be as many."""
    if is_plain_linear(module) or Lora.suits(module):
        return [module]
    children = (child for name, child in module.named_children() if "expert" not in name)
    return [matrix for child in children for matrix in _matrices(child)]
