"""The fast forward pass: the rows as one prefix tree, through a twin of the model."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from focality.models import tree
from focality.models.forward_pass import ForwardPass, Patch, Places, Quirks, Take, last_taken
from focality.models.matrices import kernels_for
from focality.models.module_state import Mode, attributes_replaced, running_states, twin_of
from focality.models.parts import Parts
from focality.models.replacements import speed_up
from focality.models.shortcuts import Shortcuts
from focality.models.tree import Pack
from focality.models.tree_attention import TREE, Memory, TreeAttention
from focality.models.widening import as_stored
from focality.tasks.answers import FIRST_TOKENS

_TOKENS = 2**32  # more than any vocabulary has
COMPILE_OPTIONS: dict[str, Any] = {"mode": "reduce-overhead", "dynamic": False, "fullgraph": True}  # with CUDA graphs


class TreePass(ForwardPass):
    """The twin has its own modes, attention and kernels, so the model itself is never changed."""

    def __init__(self, outer: nn.Module, parts: Parts, quirks: Quirks, mode: Mode) -> None:
        # Once glibc has freed a block this large, it reuses smaller ones rather than map fresh pages for
        # every activation. On a CPU those page faults cost a tenth of the time.
        np.empty(2**25 - 2**16, np.uint8)
        twin = twin_of(outer, running_states(outer, mode, TREE))
        super().__init__(twin, parts, quirks, mode)
        self._attention = TreeAttention(self.tensor, compiled=mode.compiled)
        self._stems: dict[tuple[int, ...], Memory] = {}  # the latest only
        for module in twin.modules():
            own = vars(module)
            own[TREE] = self._attention
            if hasattr(config := own.get("config"), "get_text_config"):
                vars(config)[TREE] = vars(config.get_text_config())[TREE] = self._attention
        speed_up(twin, kernels_for(mode, parts, quirks.packed), training=mode.training)
        self._shortcuts = Shortcuts(self._blocks, self._attention, self.tensor)
        if mode.compiled:
            self._compile()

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
        placed, memory = self._behind(stem, pack)
        self.run(placed, nodes, taps, take, memory)

    def patched(self, rows: np.ndarray, stem: Sequence[int], patch: Patch) -> Tensor:
        """A row branches off where it is patched, so it shares the tokens before with the other rows."""
        marked = rows.astype(np.int64)
        for places, _ in patch.values.values():
            marked[places] += (places.rows + 1) * _TOKENS
        pack = Pack.of(marked, tree.block_behind(len(stem)))
        pack = replace(pack, tokens=pack.tokens % _TOKENS)
        (placed, memory), shape, skipped = self._behind(stem, pack), (1, len(pack.tokens)), 0
        with ExitStack() as stack:
            if patch.earlier is not None and patch.earlier_index is not None:
                index, is_token = np.empty(len(pack.tokens), np.int64), pack.paths != tree.PAD
                index[pack.paths[is_token]] = patch.earlier_index[is_token]
                skipped = patch.layer
                stack.enter_context(self._skipping(skipped, patch.earlier[self.tensor(index)], shape))
            stack.enter_context(self._patching(patch, pack.paths, shape))
            return last_taken(lambda take: self.run(placed, pack.leaves, ["output"], take, memory, skipped))

    def _behind(self, stem: Sequence[int], pack: Pack) -> tuple[Pack, Memory | None]:
        return (pack.after(len(stem)).behind(len(stem)), self.stem_memory(stem)) if stem else (pack, None)

    def run(
        self, pack: Pack, nodes: np.ndarray, taps: Collection[str], take: Take, memory: Memory | None, skipped: int = 0
    ) -> None:
        """`memory` has the keys and values of earlier packs, and keeps this one's if it has room."""
        self.parts.require_length(pack.depths.max() + 1)
        if self._mode.compiled:
            pack = pack.rounded_up(128)
            torch.compiler.cudagraph_mark_step_begin()
        self._attention.begin(pack, memory, skipped)
        self._shortcuts.begin(pack, nodes)
        # A mask's rule may look its positions up in a table that is as long as this.
        unpadded = torch.ones(1, max(len(pack.tokens), pack.depths.max() + 1), dtype=torch.long, device=self.device)
        positions = self.tensor(pack.depths)[None]
        self._read_batch(pack.tokens[None], nodes, taps, take, attention_mask=unpadded, position_ids=positions)
        if memory is not None:
            memory.advance(len(pack.tokens))

    def hidden_of(self, pack: Pack, nodes: np.ndarray, memory: Memory) -> Tensor:
        return last_taken(lambda take: self.run(pack, nodes, ["output"], take, memory))

    def stem_memory(self, stem: Sequence[int]) -> Memory:
        """The keys and values of these first tokens. The latest stem is kept, so a row of packs runs it once."""
        if tuple(stem) not in self._stems:
            self._stems.clear()
            memory = Memory(len(stem))
            if stem:
                self.hidden_of(Pack.of(tree.padded([stem]), tree.block_behind(len(stem))), np.arange(0), memory)
            self._stems[tuple(stem)] = memory
        return self._stems[tuple(stem)]

    def logits(self, hidden: Tensor) -> Tensor:
        self._attention.end()
        return super().logits(hidden)

    def writing(self, rows: np.ndarray, spare_tokens: int) -> "_TreeWriting":
        return _TreeWriting(self, rows, spare_tokens)

    def recompute_activations(self) -> None:
        self._shortcuts.remove()
        super().recompute_activations()

    def _state_of(self, module: nn.Module) -> dict[str, Any]:
        return vars(module)

    def _compile(self) -> None:
        """The blocks run their stock code on their stored weights, so that one compilation serves them all."""
        for limit in "recompile_limit", "accumulated_recompile_limit":  # reaching one would end the run
            setattr(torch._dynamo.config, limit, max(getattr(torch._dynamo.config, limit), 4096))
        torch._functorch.config.force_non_lazy_backward_lowering = True  # or a failure would come in the backward pass
        for block in self._blocks:
            for module in block.modules():
                own = vars(module)
                own.pop("forward", None)
                own["_parameters"] = {name: as_stored(weight) for name, weight in own["_parameters"].items()}
            vars(block)["forward"] = torch.compile(block.forward, **COMPILE_OPTIONS)

    @contextmanager
    def without_dropout(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module in self._outer.modules():
                stack.enter_context(attributes_replaced(module, {"training": False}))
            yield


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
