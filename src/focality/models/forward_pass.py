"""What the probe, accuracy and training ask of a model, whether it runs as a prefix tree or in plain batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from focality.errors import InputError
from focality.models.hardware import device_of
from focality.models.matrices import PackedWeights
from focality.models.module_state import Mode, attributes_replaced, stand_in
from focality.models.parts import Parts, language_model
from focality.models.taps import Shape, Stream, Taps
from focality.models.widening import Float64

Take = Callable[[str, int, Tensor], None]  # a tap, a layer counted from 0, and its features [places, width]
# Without cuDNN's, which gives NaN gradients for some lengths under a mask, and plans anew for each shape.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
BLANK = -2  # a token that stands for the embedding `ForwardPass.blank`


class Places(NamedTuple):
    """Tokens of some rows."""

    rows: np.ndarray
    positions: np.ndarray


class Writing(Protocol):
    """Rows that grow by a token at a time."""

    hidden: Tensor  # of each row's last token

    def extend(self, going: np.ndarray, tokens: np.ndarray) -> None:
        """Keep the rows that are `going`, and give each its next token."""


class Patch(NamedTuple):
    """Features to put into some rows at one layer. A row has at most one such place."""

    layer: int  # from 0
    values: Mapping[str, tuple[Places, Tensor]]  # by tap
    # What the layer before gives without the patch, and [rows, length] indices into that. With them it need not run.
    earlier: Tensor | None = None
    earlier_index: np.ndarray | None = None


@dataclass
class Quirks:
    """What the check has found out about a model, and its packed weights. All its forward passes share one."""

    stream: Stream = field(default_factory=Stream)
    takes_one_row: bool = False  # its hooks work only on batches of one row
    why_no_logits: str = ""
    has_separable_logits: bool = False  # some rows of the head's matrix give those tokens' logits
    packed: PackedWeights = field(default_factory=dict)


class _LastTap(Exception):
    """Ends a forward pass that has nothing left to read."""


class ForwardPass(ABC):
    """`CheckedModel` makes these. Make a new one after moving the model, or changing its hooks or adapters."""

    def __init__(self, outer: nn.Module, parts: Parts, quirks: Quirks, mode: Mode) -> None:
        self._outer, self._model = outer, language_model(outer)
        self._blocks = self._model.get_submodule(parts.blocks)
        self.parts, self._quirks, self._mode = parts, quirks, mode
        self.dtype, self.device = mode.dtype(self._model), device_of(self._model)
        self.layers = parts.layers  # those that are read; lower it to stop sooner
        self.blank: Tensor | None = None

    @property
    def pack_size(self) -> int:
        """Tokens in one pass: enough for full-speed matrix products, few enough to bound the memory."""
        return 1024 if self.device.type == "cpu" else 4096

    @abstractmethod
    def read(
        self,
        rows: np.ndarray,
        taps: Collection[str],
        take: Take,
        stem: Sequence[int] = (),
        places: Places | None = None,
    ) -> None:
        """Call `take` for each tap of each layer, with the features of the `places`, or of each row's last token.

        The rows all come after the `stem`. The tap `output` is the last block's output, as layer 0.
        """

    @abstractmethod
    def patched(self, rows: np.ndarray, stem: Sequence[int], patch: Patch) -> Tensor:
        """The last block's output at each row's last token."""

    @abstractmethod
    def writing(self, rows: np.ndarray, spare_tokens: int) -> Writing:
        """For rows in tree order, which will grow by about `spare_tokens` in all."""

    def recompute_activations(self) -> None:
        """Keep only each block's input for the backward pass."""

        def again(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            with self._running():  # the backward pass calls it outside ours
                return forward(*args, **kwargs)

        for block in self._blocks:
            self._state_of(block)["forward"] = partial(checkpoint, again, block.forward, use_reentrant=False)

    def features(self, rows: np.ndarray, tap: str, places: Places | None = None) -> Tensor:
        """Of the last layer that is read."""
        return last_taken(lambda take: self.read(rows, [tap], take, places=places))

    def hidden(self, rows: np.ndarray, places: Places | None = None) -> Tensor:
        """The last block's output."""
        return self.features(rows, "output", places)

    def logits(self, hidden: Tensor) -> Tensor:
        """For a block's output. From any block but the last, this is the lens.

        The model's own forward pass computes them, with blocks that only hand on `hidden`. So they get its final norm,
        its head, and any scale or cap.
        """
        self.parts.require_head()
        if self._quirks.why_no_logits:
            raise InputError(self._quirks.why_no_logits)
        with self._running(), self._skipping(len(self._blocks), hidden, (len(hidden), 1)):
            result = self._call(torch.zeros(len(hidden), 1, dtype=torch.long, device=self.device))
        return logits_in(result).squeeze(1).to(self.device)

    def some_logits(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        """[rows, tokens]."""
        if self._quirks.has_separable_logits:
            return self.logits_from_some_rows(hidden, tokens)
        return torch.cat([self.logits(rows)[:, tokens] for rows in hidden.split(160)])

    def logits_from_some_rows(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        head = self._model.get_output_embeddings()
        rows = {name: weight if weight is None else weight[tokens] for name, weight in head._parameters.items()}
        with attributes_replaced(head, {"_parameters": rows}):
            return self.logits(hidden)

    def predictions(self, hidden: Tensor) -> Tensor:
        """The most likely next tokens, found for a few rows at a time since logits are wide."""
        return torch.cat([self.logits(rows).argmax(1) for rows in hidden.split(160)])

    def mean_embedding(self, tokens: int) -> Tensor:
        """Of the first so many tokens. A tokenizer may have more tokens than the model has embeddings, or fewer."""
        with self._running():
            embeddings = self._model.get_input_embeddings()
            count = min(tokens, self.parts.vocabulary)
            parts = torch.arange(count, device=self.device).split(1024)
            return torch.stack([embeddings(part).sum(0, dtype=torch.float64) for part in parts]).sum(0) / count

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    @abstractmethod
    def _state_of(self, module: nn.Module) -> dict[str, Any]:
        """The attributes that a module has while it runs."""

    @contextmanager
    def _running(self) -> Iterator[None]:
        is_float64 = self.dtype == torch.float64 and not self._mode.training
        with sdpa_kernel(_ATTENTION_KERNELS), Float64() if is_float64 else nullcontext():
            yield

    def _skipping(self, count: int, features: Tensor, shape: Shape) -> AbstractContextManager[None]:
        """The first so many blocks only hand on these features."""
        output, blocks = self._quirks.stream.output(features, shape), dict(self._blocks._modules)
        for name, block in list(blocks.items())[:count]:
            blocks[name] = stand_in(block, lambda *_, **__: output)
        return attributes_replaced(self._blocks, {"_modules": blocks})

    @contextmanager
    def _patching(self, patch: Patch, index: np.ndarray, shape: Shape) -> Iterator[None]:
        """`index` is [rows, length]: where each token is among the batch's, or -1 for the rows of other batches."""
        with ExitStack() as hooks:
            for tap, (places, values) in patch.values.items():
                [inside] = (index[places] >= 0).nonzero()
                put = partial(_put, self.tensor(index[places][inside]), values[self.tensor(inside)])
                hooks.enter_context(self._taps(shape).visiting(tap, patch.layer, put))
            yield

    def _taps(self, shape: Shape) -> Taps:
        return Taps(self._blocks, self.parts, lambda: self._quirks.stream, shape)

    def _call(self, tokens: Tensor, **inputs: Any) -> Any:
        return self._outer(input_ids=tokens, use_cache=False, **{"attention_mask": torch.ones_like(tokens)} | inputs)

    def _read_batch(
        self, batch: np.ndarray, index: np.ndarray, taps: Collection[str], take: Take, **inputs: Any
    ) -> None:
        """Run [rows, length] up to the last tap. `index` counts through the batch's tokens.

        The last layer is handed over once the pass has ended, so that `take` may ask for logits.
        """
        late = []

        def take_or_keep(tap: str, layer: int, features: Tensor) -> None:
            if tap == "output" or layer == self.layers - 1:
                late.append((tap, layer, features))
            else:
                take(tap, layer, features)

        with self._running(), self._tapped(batch, index, taps, take_or_keep, stop=True) as tokens, suppress(_LastTap):
            self._call(tokens, **inputs)
        for found in late:
            take(*found)

    @contextmanager
    def _tapped(
        self, batch: np.ndarray, index: np.ndarray, taps: Collection[str], take: Take, *, stop: bool
    ) -> Iterator[Tensor]:
        """With the hooks that read the taps and put in the blank. It gives the tokens to call the model with."""
        tokens, chosen = self.tensor(batch).long(), self.tensor(index)
        waiting = [(tap, layer) for tap in taps for layer in range(1 if tap == "output" else self.layers)]

        def reached(site: tuple[str, int], features: Tensor) -> None:
            if site in waiting:
                waiting.remove(site)
                take(*site, features.to(self.device).index_select(0, chosen).to(self.dtype))
                if stop and not waiting:
                    raise _LastTap

        with ExitStack() as hooks:
            for tap, layer in waiting:
                block = -1 if tap == "output" else layer
                hooks.enter_context(self._taps(batch.shape).visiting(tap, block, partial(reached, (tap, layer))))
            if self.blank is not None:
                embeddings = self._model.get_input_embeddings()
                hooks.enter_context(embeddings.register_forward_hook(partial(_put_blank, tokens == BLANK, self.blank)))
            yield tokens.clamp(min=0)
        if waiting:
            raise InputError(f"its forward pass never reaches the tap {waiting[0][0]} of layer {waiting[0][1] + 1}")


def last_taken(read: Callable[[Take], None]) -> Tensor:
    found = []
    read(lambda _tap, _layer, features: found.append(features))
    return found[-1]


def logits_in(result: Any) -> Tensor:
    return result[0] if isinstance(result, tuple) else result["logits"]


def _put(tokens: Tensor, values: Tensor, features: Tensor) -> Tensor:
    return features.index_copy(0, tokens.to(features.device), values.to(features))


def _put_blank(where: Tensor, blank: Tensor, _module: nn.Module, _args: Any, embedded: Tensor) -> Tensor | None:
    if embedded.shape[:-1] != where.shape:  # a multimodal model also looks up its image token
        return None
    return torch.where(where.to(embedded.device)[..., None], blank.to(embedded), embedded)
