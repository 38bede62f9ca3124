"""The forward pass that is right for any model: its own, on plain batches."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from focality.errors import InputError
from focality.models.forward_pass import ForwardPass, Places, Stream, Take, logits_in
from focality.models.module_state import attributes_replaced, running_states
from focality.models.parts import Parts
from focality.models.tree import PAD, lengths


class PlainPass(ForwardPass):
    """It runs the model itself, with its hooks, and puts everything back after each batch.

    The rows of a batch have one length. So nothing is padded, and a hook's `[:, -1]` is each row's last token.
    """

    def __init__(self, outer: nn.Module, parts: Parts, stream: Stream, dtype: torch.dtype, *, training: bool) -> None:
        super().__init__(outer, parts, stream, dtype, training=training)
        self._states = running_states(outer, dtype, training=training)
        self._is_running = False

    def read(
        self,
        rows: np.ndarray,
        taps: Collection[str],
        take: Take,
        stem: Sequence[int] = (),
        places: Places | None = None,
    ) -> None:
        rows = np.hstack([np.tile(np.array(stem, rows.dtype), (len(rows), 1)), rows])
        sizes = lengths(rows)
        self.parts.require_length(sizes.max())
        row_of, positions = (places.rows, places.positions + len(stem)) if places else (np.arange(len(rows)), sizes - 1)
        found: dict[tuple[str, int], list[Tensor]] = {}
        order = []
        for members in self._batches(sizes):
            [inside] = np.isin(row_of, members).nonzero()
            length = sizes[members[0]]
            index = np.searchsorted(members, row_of[inside]) * length + positions[inside]
            self._read_batch(rows[members, :length], index, taps, partial(_append, found))
            order.append(inside)
        as_given = self.tensor(np.argsort(np.concatenate(order)))
        for site in list(found):
            take(*site, torch.cat(found.pop(site)).index_select(0, as_given))

    def _batches(self, sizes: np.ndarray) -> Iterator[np.ndarray]:
        for length in np.unique(sizes):
            [members] = (sizes == length).nonzero()
            yield from np.array_split(members, min(len(members), -(-len(members) * length // self.pack_size)))

    def whole(self, batch: np.ndarray, index: np.ndarray, taps: Collection[str], take: Take, last: int) -> None:
        """Read the taps, and as the tap `logits` those of each row's `last` tokens. It also finds the `stream`."""
        called: list[int] = []

        def note(layer: int, _block: nn.Module, _args: Any, output: Any) -> None:
            called.append(layer)
            self.stream = Stream.of(output, *batch.shape)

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

    def recompute_activations(self) -> None:
        for block in self._blocks:
            self._states[block]["forward"] = partial(checkpoint, self._forward, block.forward, use_reentrant=False)

    def _forward(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The backward pass calls it again, after the model has been put back."""
        with self._running():
            return forward(*args, **kwargs)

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


def _append(found: dict[tuple[str, int], list[Tensor]], tap: str, layer: int, features: Tensor) -> None:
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
