"""The fast forward pass: the rows as one prefix tree, through a twin of the model."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from focality.models import kernels, tree
from focality.models.forward_pass import ForwardPass, Places, Stream, Take
from focality.models.module_state import running_states, twin_of
from focality.models.parts import Parts
from focality.models.replacements import replacement
from focality.models.tree import Pack
from focality.models.tree_attention import TREE, Memory, TreeAttention
from focality.tasks.answers import FIRST_TOKENS


class TreePass(ForwardPass):
    """The twin has its own modes, attention and kernels, so the model itself is never changed."""

    def __init__(
        self, outer: nn.Module, parts: Parts, stream: Stream, dtype: torch.dtype, *, training: bool, split: bool = False
    ) -> None:
        # Once glibc has freed a block this large, it reuses smaller ones rather than map fresh pages for
        # every activation. On a CPU those page faults cost a tenth of the time.
        np.empty(2**25 - 2**16, np.uint8)
        twin = twin_of(outer, running_states(outer, dtype, training=training, attention=TREE))
        super().__init__(twin, parts, stream, dtype, training=training)
        self._original = outer
        self._attention = TreeAttention(self.tensor)
        self._stem: tuple[list[int], Memory] = [], Memory(0)
        self._round_to = 0
        linear = kernels.split_linear if split else kernels.widening_linear
        for module in twin.modules():
            own = vars(module)
            own[TREE] = self._attention
            if hasattr(config := own.get("config"), "get_text_config"):
                vars(config)[TREE] = vars(config.get_text_config())[TREE] = self._attention
            if kernel := replacement(module, linear):
                own["forward"] = kernel

    def read(
        self,
        rows: np.ndarray,
        taps: Collection[str],
        take: Take,
        stem: Sequence[int] = (),
        places: Places | None = None,
    ) -> None:
        pack = Pack.of(rows, tree.block_behind(len(stem)))
        nodes = pack.paths[places] if places else pack.leaves
        if stem:
            self.run(pack.after(len(stem)).behind(len(stem)), nodes, taps, take, self.stem_memory(stem))
        else:
            self.run(pack, nodes, taps, take)

    def run(
        self, pack: Pack, nodes: np.ndarray, taps: Collection[str], take: Take, memory: Memory | None = None
    ) -> None:
        """`memory` has the keys and values of earlier packs, and keeps this one's if it has room."""
        self.parts.require_length(pack.depths.max() + 1)
        if self._round_to:
            pack = pack.rounded_up(self._round_to)
        self._attention.begin(pack, memory)
        # A mask's rule may look its positions up in a table that is as long as this.
        unpadded = torch.ones(1, max(len(pack.tokens), pack.depths.max() + 1), dtype=torch.long, device=self.device)
        positions = self.tensor(pack.depths)[None]
        self._read_batch(pack.tokens[None], nodes, taps, take, attention_mask=unpadded, position_ids=positions)
        if memory is not None:
            memory.advance(len(pack.tokens))

    def hidden_of(self, pack: Pack, nodes: np.ndarray, memory: Memory) -> Tensor:
        found = []
        self.run(pack, nodes, ["output"], lambda _tap, _layer, features: found.append(features), memory)
        return found[0]

    def stem_memory(self, stem: Sequence[int]) -> Memory:
        """The keys and values of these first tokens. The latest stem is kept, so a row of packs runs it once."""
        if self._stem[0] != list(stem):
            memory = Memory(len(stem))
            if stem:
                self.hidden_of(Pack.of(tree.padded([stem]), tree.block_behind(len(stem))), np.arange(0), memory)
            self._stem = list(stem), memory
        return self._stem[1]

    def logits(self, hidden: Tensor) -> Tensor:
        self._attention.end()
        return super().logits(hidden)

    def writing(self, rows: np.ndarray, spare_tokens: int) -> "_TreeWriting":
        return _TreeWriting(self, rows, spare_tokens)

    def recompute_activations(self) -> None:
        for block in self._blocks:
            vars(block)["forward"] = partial(checkpoint, block.forward, use_reentrant=False)

    def compile(self, **options: Any) -> None:
        """Replay CUDA graphs, one for each size of pack: small training steps are bound by kernel launches."""
        torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 32)
        self._round_to = 128
        for block in self._blocks:
            vars(block)["forward"] = torch.compile(
                block.forward, dynamic=False, **options or {"mode": "reduce-overhead"}
            )


class _TreeWriting:
    """The prompts run pack by pack, and then all that are unfinished take each step together."""

    def __init__(self, forward: TreePass, rows: np.ndarray, spare_nodes: int) -> None:
        self._forward, self._stem = forward, _stem_length(rows)
        stem_memory = forward.stem_memory(rows[0, : self._stem].tolist())
        rows = rows[:, self._stem : tree.lengths(rows).max()]
        parts = tree.divide_rows(tree.new_nodes(rows).sum(1), forward.pack_size)
        packs = [Pack.of(rows[part], tree.block_behind(self._stem)) for part in parts]
        self._memory = stem_memory.with_room(sum(len(pack.tokens) for pack in packs) + spare_nodes)
        states, paths = [], []
        for pack in packs:
            placed = pack.after(self._memory.nodes).behind(self._stem)
            paths.append(placed.paths)
            states.append(forward.hidden_of(placed, pack.leaves, self._memory))
        self.hidden, self._paths = torch.cat(states), np.vstack(paths)  # the paths leave out the stem

    def extend(self, going: np.ndarray, tokens: np.ndarray) -> None:
        if self._memory.room < len(tokens):
            self._memory = self._memory.with_room(max(FIRST_TOKENS * len(tokens), self._memory.nodes // 8))
        pack = Pack.continuing(self._paths[going], tokens, self._memory.nodes, self._stem)
        self.hidden, self._paths = self._forward.hidden_of(pack, np.arange(len(tokens)), self._memory), pack.paths


def _stem_length(rows: np.ndarray) -> int:
    """For rows in tree order. It is rounded down, so that parts behind one fixed text tend to have the same stem."""
    shared = tree.common_length(rows[0, : tree.lengths(rows)[0] - 1].tolist(), rows[-1].tolist())
    return shared - shared % tree.LONG_STEM
