"""Attention over a `Pack`, in the place of a model's own attention and mask."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface

from focality.models.tree import Pack

TREE = "focality_tree"  # its name for transformers, and the attribute under which a twin holds its TreeAttention


class Memory:
    """The keys and values of earlier packs, which later ones refer to by counting nodes through all.

    Once it is full, later packs read it and add nothing.
    """

    def __init__(self, capacity: int) -> None:
        self.nodes, self._capacity = 0, capacity
        self._stores: dict[int, Tensor] = {}

    @property
    def room(self) -> int:
        return self._capacity - self.nodes

    def with_room(self, nodes: int) -> "Memory":
        """A copy that keeps so many further nodes."""
        copy = Memory(self.nodes + nodes)
        for name, store in self._stores.items():
            copy.extended(name, store[: self.nodes])
        copy.nodes = self.nodes
        return copy

    def extended(self, name: int, new: Tensor) -> Tensor:
        if self.nodes == self._capacity:
            return torch.cat([self._stores[name], new])
        if name not in self._stores:
            self._stores[name] = new.new_empty(self._capacity, *new.shape[1:])
        self._stores[name][self.nodes : self.nodes + len(new)] = new
        return self._stores[name]

    def advance(self, nodes: int) -> None:
        """After a pack has passed through all layers."""
        self.nodes = min(self.nodes + nodes, self._capacity)


class TreeAttention:
    """Each block of the current pack's nodes reads only its own few keys."""

    def __init__(self, tensor: Callable[[np.ndarray], Tensor], *, compiled: bool) -> None:
        # A CUDA graph would be recorded again for each new address of the keys, so they stay where they are.
        self._buffers: dict[int, Tensor] | None = {} if compiled else None
        self._tensor = tensor
        self._visible: Tensor | None = None
        self.calls = 0  # for the current pack
        self.caller: Any = None  # the module that made the latest

    def begin(self, pack: Pack, memory: Memory | None, skipped: int = 0) -> None:
        """The `skipped` first blocks will not call it."""
        self._keys, self._visible = self._tensor(pack.keys).flatten(), self._tensor(pack.visible)
        if self._buffers is not None:
            self._keys = self._buffers.setdefault(len(self._keys), self._keys.clone()).copy_(self._keys)
        self._query_depths, self._key_depths = self._tensor(pack.query_depths), self._tensor(pack.key_depths)
        self._memory, self.calls = memory, skipped

    def end(self) -> None:
        """The keys stay, for a backward pass that recomputes activations."""
        self._visible = self._memory = None

    def mask(self, allows: Callable[..., Tensor], dtype: torch.dtype) -> Tensor | None:
        """Additive, [blocks, 1, queries, keys]. `allows` is the model's rule for two positions, such as a window."""
        if self._visible is None:
            return None
        zero = self._keys.new_zeros(())
        allowed = allows(zero, zero, self._query_depths[:, :, None], self._key_depths[:, None, :])
        return torch.where(self._visible & allowed, 0.0, -torch.inf).to(dtype)[:, None]

    def attend(
        self,
        module: Any,
        query: Tensor,  # [1, heads, nodes, width]
        key: Tensor,  # [1, key heads, nodes, width]
        value: Tensor,
        mask: Tensor,
        scaling: float | None = None,
        softcap: float | None = None,
        s_aux: Tensor | None = None,  # each head's sink: the logit of a key that has no value
        **_: Any,
    ) -> Tensor:
        blocks, _one, per_block, _keys = mask.shape
        query, *pair = (part.squeeze(0).transpose(0, 1) for part in (query, key, value))  # [nodes, heads, width]
        if self._memory is not None:
            pair = [self._memory.extended(2 * self.calls + i, part) for i, part in enumerate(pair)]
        if not torch.compiler.is_compiling():  # a count would make each block's code another
            self.calls, self.caller = self.calls + 1, module
        nodes = len(query)
        if nodes < blocks * per_block:
            query = functional.pad(query, (0, 0, 0, 0, 0, blocks * per_block - nodes))
        key, value = (part.index_select(0, self._keys) for part in pair)
        query, key, value = (part.unflatten(0, (blocks, -1)).transpose(1, 2) for part in (query, key, value))
        if softcap is None and s_aux is None:
            grouped = key.shape[1] != query.shape[1]
            result = functional.scaled_dot_product_attention(query, key, value, mask, scale=scaling, enable_gqa=grouped)
        else:
            result = _spelt_out(query, key, value, mask, scaling or query.shape[-1] ** -0.5, softcap, s_aux)
        return result.transpose(1, 2).flatten(0, 1)[None, :nodes]


def _spelt_out(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scaling: float, softcap: float | None, sinks: Tensor | None
) -> Tensor:
    """Torch's fused attention knows neither a cap nor a sink."""
    key, value = (part.repeat_interleave(query.shape[1] // part.shape[1], 1) for part in (key, value))
    logits = query @ key.transpose(2, 3) * scaling
    if softcap is not None:
        logits = softcap * torch.tanh(logits / softcap)
    logits = logits + mask
    if sinks is not None:
        logits = torch.cat([logits, sinks.view(-1, 1, 1).expand(*logits.shape[:3], 1)], 3)
    return logits.softmax(3)[..., : value.shape[2]].to(value.dtype) @ value


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, **options: Any) -> Any:
    return getattr(module, TREE).attend(module, query, key, value, attention_mask, **options), None


def _mask(*, config: Any, mask_function: Callable[..., Tensor], dtype: torch.dtype, **_: Any) -> Tensor | None:
    return getattr(config, TREE).mask(mask_function, dtype)


AttentionInterface.register(TREE, _attention)
AttentionMaskInterface.register(TREE, _mask)
