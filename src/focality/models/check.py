"""Choosing between the tree and plain batches, by comparing the tree with the model's own forward pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from focality.errors import InputError, one_line
from focality.models.forward_pass import ForwardPass, Places, Stream
from focality.models.kernels import full_precision
from focality.models.module_state import foreign_forward
from focality.models.parts import Parts, language_model, outer_model
from focality.models.plain_pass import PlainPass
from focality.models.rounding_watch import RoundingWatch
from focality.models.route import Route
from focality.models.tree import common_length, padded
from focality.models.tree_pass import TreePass
from focality.terminal import console, is_first_process

# For the distance between two vectors, as a share of the length of the model's own.
TOLERANCE = {torch.float32: 3e-5, torch.float64: 1e-7}
TAIL = 32  # the tokens at the end of each row whose taps are compared
LOGITS = 2  # and those whose logits are
_announced: WeakKeyDictionary[nn.Module, set[str]] = WeakKeyDictionary()


class Work(NamedTuple):
    """What a model is about to be run on."""

    name: str
    rows: Sequence[Sequence[int]]
    saving: Callable[[], float]  # the tokens of plain batches for each node of the tree
    mask: int = 0  # a token that takes the place of others


class Difference(NamedTuple):
    size: float
    where: str


Values = dict[str, Tensor]  # [places, width], by a description such as "the tap residual of layer 3"


class CheckedModel:
    """Gives forward passes that have been shown to be right for the model as it is now."""

    def __init__(self, holder: nn.Module) -> None:
        self._outer, self.inner, self.parts = outer_model(holder), language_model(holder), Parts.of(holder)
        if getattr(self.inner, "is_quantized", False):
            raise InputError("The model is quantized, so it cannot be run to float32 accuracy. Load it unquantized.")
        self._dtype = torch.float64 if self.inner.dtype == torch.float64 else torch.float32
        self._stream, self._longest, self._is_separable = Stream(), 0, False
        self.route: Route | None = None

    def check(self, work: Work) -> Route:
        """It is done again only for longer rows than before."""
        longest = max(map(len, work.rows))
        self.parts.require_length(longest)
        if (token := max(work.mask, *map(max, work.rows))) >= self.parts.vocabulary:
            raise InputError(
                f"The tokenizer gives the token {token}, and the model has only {self.parts.vocabulary} embeddings. "
                "Is it this model's tokenizer?"
            )
        if self.route is None or (self.route.path == "tree" and longest > self._longest):
            self.route, self._longest = self._find_route(self._sample(work)), longest
        said = _announced.setdefault(self._outer, set())
        if self.route.path == "plain" and work.name not in said and is_first_process():
            said.add(work.name)
            console.print(
                f"{work.name} runs in plain batches and takes about {max(1, work.saving()):.2g} times as long, "
                f"since {self.route.reason}."
            )
        return self.route

    def forward_pass(self, arithmetic: str = "float32", *, training: bool = False) -> ForwardPass:
        assert self.route is not None
        dtype = torch.float64 if arithmetic == "float64" else self._dtype
        if self.route.path == "plain":
            return self._plain(dtype, training=training)
        return self._tree(dtype, training=training, split=arithmetic == "split")

    def first_layer_is_blind(self, tap: str) -> bool:
        """Whether the tap of layer 1 comes before any attention, and so sees the last token alone."""
        if not tap.endswith("_input"):
            return False
        self.parts.require_tap(tap)
        plain, found = self._plain(self._dtype), list[Tensor]()
        plain.layers = 1
        with full_precision(plain.device), self._refusing():
            plain.read(np.array([[5, 6, 7], [5, 8, 7]]), [tap], lambda _tap, _layer, features: found.extend(features))
        return _distance(*found) < 1e-6

    def _plain(self, dtype: torch.dtype, *, training: bool = False) -> PlainPass:
        return PlainPass(self._outer, self.parts, self._stream, dtype, training=training)

    def _tree(self, dtype: torch.dtype, *, training: bool = False, split: bool = False) -> TreePass:
        forward = TreePass(self._outer, self.parts, self._stream, dtype, training=training, split=split)
        forward.has_separable_logits = self._is_separable
        return forward

    def _sample(self, work: Work) -> list[np.ndarray]:
        """Batches of one length each. The first is the longest row and a sibling, which branches off from it."""
        by_length = {len(row): list(row) for row in reversed(work.rows)}
        lengths = sorted(by_length, reverse=True)
        longest = by_length[lengths[0]]
        longest = longest if len(longest) > 2 else (longest * 3)[:3]
        changed = max(1, len(longest) - 4)
        other = next(token for token in (work.mask, 0, 1) if token >= 0 and token != longest[changed])
        sibling = [*longest[:changed], other, *longest[changed + 1 :]]
        # Each length costs a pass over the weights, so others are tried only if a hook might depend on the length.
        has_hooks = any(module._forward_hooks or module._forward_pre_hooks for module in self._outer.modules())
        others = {lengths[len(lengths) // 2], lengths[-1]} - {lengths[0]} if has_hooks else ()
        return [np.array([longest, sibling]), *(np.array([by_length[length]]) for length in sorted(others))]

    def _find_route(self, sample: list[np.ndarray]) -> Route:
        plain = self._plain(self._dtype)
        with full_precision(plain.device):
            with self._refusing():
                own = self._own_values(plain, sample)
            route = self._try_tree(sample, own)
            if route.path == "plain":
                with self._refusing():
                    self._require_plain_is_right(sample, own)
        return route

    def _own_values(self, plain: PlainPass, sample: list[np.ndarray]) -> Values:
        found: dict[str, list[Tensor]] = {}

        def take(tap: str, layer: int, features: Tensor) -> None:
            found.setdefault(_describe(tap, layer), []).append(features)

        with RoundingWatch() as watch:
            for batch in sample:
                places = _places([batch], TAIL)
                index = places.rows * batch.shape[1] + places.positions
                plain.whole(batch, index, self.parts.taps, take, LOGITS)
        if watch.rounded_to:
            raise InputError(f"it rounds its activations to {watch.rounded_to}, which makes high orders noise")
        self._stream = plain.stream
        values = {where: torch.cat(parts) for where, parts in found.items()}
        if not all(value.isfinite().all() for where, value in values.items() if where != _describe("logits", 0)):
            raise InputError("its activations are not finite")
        return values

    def _try_tree(self, sample: list[np.ndarray], own: Values) -> Route:
        if name := foreign_forward(self._outer):
            is_dispatched = any(hasattr(module, "_hf_hook") for module in self._outer.modules())
            why = "the model is offloaded or spread over devices" if is_dispatched else f"{name} has a replaced forward"
            return Route("plain", None, why)
        try:
            found = _largest(self._tree_values(self._dtype, sample), own)
            agrees = found.size <= TOLERANCE[self._dtype]
            if not agrees and found.size < 1:
                # Rounding can grow in a sensitive model, or flip a choice of experts. Only a fault stays in float64.
                exact = self._own_values(self._plain(torch.float64), sample)
                agrees = _largest(self._tree_values(torch.float64, sample), exact).size <= TOLERANCE[torch.float64]
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # any architecture's code may fail on a pack, in any way
            return Route("plain", None, f"the model's code does not run on a prefix tree ({type(error).__name__})")
        if agrees:
            return Route("tree", found.size)
        why = f"a prefix tree differs from the model's own forward pass by {found.size:.1g}, first in {found.where}"
        return Route("plain", found.size, why)

    def _tree_values(self, dtype: torch.dtype, sample: list[np.ndarray]) -> Values:
        forward, values = self._tree(dtype), Values()

        def take(tap: str, layer: int, features: Tensor) -> None:
            values[_describe(tap, layer)] = features

        rows = padded([row for batch in sample for row in batch])
        forward.read(rows, self.parts.taps, take, places=_places(sample, TAIL))
        if not self.parts.head_weights:
            return values
        hidden = self._before_the_logits(values, sample)
        take("logits", 0, logits := forward.logits(hidden))
        ends = self._outer, self.inner, self.inner.get_output_embeddings()
        has_hooks = any(module is not None and module._forward_hooks for module in ends)
        self._is_separable = not has_hooks and _is_separable(forward, hidden, logits)
        return values

    def _before_the_logits(self, values: Values, sample: list[np.ndarray]) -> Tensor:
        tapped = _places(sample, TAIL)
        ends = np.array([batch.shape[1] for batch in sample for _ in batch])[tapped.rows]
        return values[_describe("residual", self.parts.layers - 1)][np.flatnonzero(tapped.positions >= ends - LOGITS)]

    def _require_plain_is_right(self, sample: list[np.ndarray], own: Values) -> None:
        first, sibling = sample[0].tolist()
        tail = min(TAIL, len(first))
        shared = common_length(first, sibling) - (len(first) - tail)
        outputs = own[_describe("residual", self.parts.layers - 1)]
        if not _distance(outputs[:shared], outputs[tail : tail + shared]) <= 10 * TOLERANCE[torch.float32]:
            raise InputError("it is not causal: a token's features depend on later tokens, on other rows or on chance")
        if not self.parts.head_weights:
            return
        lens = self._plain(self._dtype).logits(self._before_the_logits(own, sample))
        # A hook may treat the last token apart, and the lens takes each token for the last.
        last = np.cumsum([min(LOGITS, batch.shape[1]) for batch in sample for _ in batch]) - 1
        if not _distance(lens[last], own[_describe("logits", 0)][last]) <= TOLERANCE[torch.float32]:
            raise InputError(f"its logits do not follow from the output of the last block in {self.parts.blocks}")

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            why = (
                str(error)
                if isinstance(error, InputError)
                else f"its forward pass fails in float32 ({one_line(error)})"
            )
            raise InputError(f"This {self.parts.model_type} model cannot be measured: {why}.") from error


def _describe(tap: str, layer: int) -> str:
    return "the logits" if tap == "logits" else f"the tap {tap} of layer {layer + 1}"


def _places(sample: list[np.ndarray], last: int) -> Places:
    """The last tokens of each row, with the rows counted through all batches."""
    lengths = [batch.shape[1] for batch in sample for _ in batch]
    pairs = [(row, position) for row, length in enumerate(lengths) for position in range(max(0, length - last), length)]
    return Places(*np.array(pairs).T)


def _distance(found: Tensor, own: Tensor) -> float:
    """The largest among the vectors. Logits that a model has set to -inf on both sides count as equal."""
    gaps = torch.where(found == own, 0, found.double() - own).norm(dim=-1)
    sizes = own.double().nan_to_num(posinf=0, neginf=0).clamp(min=-1e9).norm(dim=-1)
    return float((gaps / sizes.clamp(min=1e-30)).nan_to_num(nan=1e30, posinf=1e30).max())


def _largest(found: Values, own: Values) -> Difference:
    """With the first place, in the order of the forward pass, that is beyond the tolerance."""
    sizes = {where: _distance(found[where], values) for where, values in own.items()}
    first = next((where for where, size in sizes.items() if size > TOLERANCE[torch.float32]), "")
    return Difference(max(sizes.values()), first)


def _is_separable(forward: TreePass, hidden: Tensor, logits: Tensor) -> bool:
    """Whether a few rows of the head give those tokens' logits. A hook on the logits may need all of them."""
    tokens = logits.topk(3).indices[0]
    forward.has_separable_logits = True
    try:
        return _distance(forward.some_logits(hidden, tokens), logits[:, tokens]) <= TOLERANCE[torch.float32]
    except (RuntimeError, IndexError):
        return False
