"""The forward pass that is right for any model: its own, on plain batches."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from focality.errors import InputError
from focality.models.forward_pass import ForwardPass, Patch, Places, Quirks, Take, last_taken, logits_in
from focality.models.matrices import Matrix, is_plain_linear, kernels_for
from focality.models.module_state import Mode, attributes_replaced, running_states
from focality.models.parts import Parts
from focality.models.taps import Stream
from focality.models.tree import PAD, lengths


class PlainPass(ForwardPass):
    """It runs the model itself, with its hooks, and puts everything back after each batch.

    The rows of a batch have one length. So nothing is padded, and a hook's `[:, -1]` is each row's last token.
    """

    def __init__(self, outer: nn.Module, parts: Parts, quirks: Quirks, mode: Mode) -> None:
        super().__init__(outer, parts, quirks, mode)
        self._states = running_states(outer, mode)
        self._is_running = False
        options = kernels_for(mode, parts, quirks.packed)
        for module, state in self._states.items():
            if is_plain_linear(module) and "forward" not in vars(module) and not mode.stock:
                state["forward"] = Matrix(module, options, state["_parameters"].get("weight"))

    @property
    def takes_one_row(self) -> bool:
        return self._quirks.takes_one_row

    def read(
        self,
        rows: np.ndarray,
        taps: Collection[str],
        take: Take,
        stem: Sequence[int] = (),
        places: Places | None = None,
        patch: Patch | None = None,
    ) -> None:
        shape = rows.shape
        places = places or Places(np.arange(len(rows)), lengths(rows) - 1)
        rows = np.hstack([np.tile(np.array(stem, rows.dtype), (len(rows), 1)), rows])
        sizes = lengths(rows)
        self.parts.require_length(sizes.max())
        found: dict[tuple[str, int], list[Tensor]] = {}
        order = []  # of the places, as the batches give them
        with self._running():
            for members in self._batches(sizes):
                [inside] = np.isin(places.rows, members).nonzero()
                length = sizes[members[0]]
                row_in_batch = np.searchsorted(members, places.rows[inside])
                index = row_in_batch * length + len(stem) + places.positions[inside]
                batch = rows[members, :length]
                with (
                    self._patching(patch, _index(members, length, len(stem), shape), batch.shape)
                    if patch
                    else nullcontext()
                ):
                    self._read_batch(batch, index, taps, partial(append_to, found))
                order.append(inside)
        as_given = self.tensor(np.argsort(np.concatenate(order)))
        for site in list(found):
            take(*site, torch.cat(found.pop(site)).index_select(0, as_given))

    def patched(self, rows: np.ndarray, stem: Sequence[int], patch: Patch) -> Tensor:
        """Every layer runs, since a hook may need to see it."""
        return last_taken(lambda take: self.read(rows, ["output"], take, stem, patch=patch))

    def _batches(self, sizes: np.ndarray) -> Iterator[np.ndarray]:
        for length in np.unique(sizes):
            [members] = (sizes == length).nonzero()
            most = 1 if self.takes_one_row else max(1, self.pack_size // length)
            yield from np.array_split(members, math.ceil(len(members) / most))

    def logits(self, hidden: Tensor) -> Tensor:
        if not self.takes_one_row:
            return super().logits(hidden)
        with self._running():
            return torch.cat([ForwardPass.logits(self, row) for row in hidden.split(1)])

    def whole(self, batch: np.ndarray, index: np.ndarray, take: Take, last: int) -> None:
        """Read every tap, and as the tap `logits` those of each row's `last` tokens. It also finds the `Stream`."""
        taps, called = self.parts.taps, list[int]()

        def note(layer: int, _block: nn.Module, _args: Any, output: Any) -> None:
            called.append(layer)
            self._quirks.stream = Stream.of(output, *batch.shape)

        with self._running(), ExitStack() as hooks:
            for layer, block in enumerate(self._blocks):
                hooks.enter_context(block.register_forward_hook(partial(note, layer)))
            if self.parts.head_weights:
                with self._tapped(batch, index, taps, take, stop=False) as tokens:
                    logits = logits_in(self._call(tokens, logits_to_keep=last))[:, -last:]
                take("logits", 0, logits.flatten(0, 1).to(self.device, self.dtype))
            else:
                self._read_batch(batch, index, taps, take)
        if called != list(range(len(self._blocks))):
            raise InputError(f"it does not run the blocks in {self.parts.blocks} once each and in order")

    def writing(self, rows: np.ndarray, spare_tokens: int) -> "_PlainWriting":
        return _PlainWriting(self, rows)

    def _state_of(self, module: nn.Module) -> dict[str, Any]:
        return self._states[module]

    @contextmanager
    def _running(self) -> Iterator[None]:
        with ExitStack() as stack:
            if not self._is_running:
                self._is_running = True
                stack.callback(setattr, self, "_is_running", False)
                stack.enter_context(torch.compiler.set_stance("force_eager"))  # compiled code would skip our hooks
                for module, state in self._states.items():
                    stack.enter_context(attributes_replaced(module, state))
                stack.enter_context(super()._running())
            yield


def _index(members: np.ndarray, length: int, stem: int, shape: tuple[int, ...]) -> np.ndarray:
    """For the tokens of all rows, without their stem, the places in the batch of these members."""
    index = np.full(shape, -1)
    index[members] = np.arange(len(members))[:, None] * length + stem + np.arange(shape[1])
    return index


def append_to(found: dict[tuple[str, int], list[Tensor]], tap: str, layer: int, features: Tensor) -> None:
    found.setdefault((tap, layer), []).append(features)


class _PlainWriting:
    """Each step runs the whole rows again, since a cache would change what a hook sees."""

    def __init__(self, forward: PlainPass, rows: np.ndarray) -> None:
        self._forward, self._rows = forward, rows
        self.hidden = forward.hidden(rows)

    def extend(self, going: np.ndarray, tokens: np.ndarray) -> None:
        rows = np.pad(self._rows[going], ((0, 0), (0, 1)), constant_values=PAD)
        rows[np.arange(len(rows)), lengths(rows)] = tokens
        self._rows, self.hidden = rows, self._forward.hidden(rows)
