"""Choosing between the tree and plain batches, by comparing the tree with the model's own forward pass."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary, finalize

import numpy as np
import torch
from torch import Tensor, nn

from focality.errors import InputError, one_line
from focality.models.comparison import LOGITS, Sample, Values, Work, distance, distances
from focality.models.forward_pass import ForwardPass, Mode, Quirks
from focality.models.hardware import device_of
from focality.models.kernels import full_precision, has_tensor_cores
from focality.models.matrices import has_hooks
from focality.models.module_state import foreign_forward
from focality.models.parts import Parts, language_model, outer_model
from focality.models.plain_pass import PlainPass
from focality.models.route import Route
from focality.models.tree_pass import TreePass
from focality.terminal import console, is_first_process

TOLERANCE = {"float32": 1e-4, "float64": 1e-7}  # for a `distance`
LONG_JOB = 5000  # tokens
OUT_OF_MEMORY = MemoryError, torch.OutOfMemoryError
_announced: WeakKeyDictionary[nn.Module, set[str]] = WeakKeyDictionary()


class CheckedModel:
    """Gives forward passes that have been shown to be right for the model as it is now."""

    def __init__(self, holder: nn.Module) -> None:
        self._outer, self.inner, self.parts = outer_model(holder), language_model(holder), Parts.of(holder)
        if getattr(self.inner, "is_quantized", False):
            raise InputError("The model is quantized, so it cannot be run to float32 accuracy. Load it unquantized.")
        self._has_users_code = any(map(has_hooks, self._outer.modules())) or bool(foreign_forward(self._outer))
        self._quirks, self._packs = Quirks(), False
        self._longest = {False: 0, True: 0}  # of the rows that were checked, without and with packed weights
        self._blind: dict[str, bool] = {}
        self._passes: dict[tuple[type[ForwardPass], Mode], ForwardPass] = {}  # their packed weights are used again
        self.route: Route | None = None
        # A twin is full of cycles, so its packed weights would wait for the garbage collector.
        finalize(self, self._quirks.packed.clear)

    def check(self, work: Work) -> Route:
        """It is done again only for longer rows than before, or other kernels."""
        longest = max(map(len, work.rows))
        self.parts.require_length(longest)
        self.parts.require_token(max(work.mask, *map(max, work.rows)))
        self._packs = bool(work.tokens >= LONG_JOB)
        is_covered = longest <= self._longest[self._packs]
        if self.route is None or (self.route.path == "tree" and not is_covered):
            sample = Sample.of(work, thorough=self._has_users_code or self.parts.rescales_positions)
            self.route, self._longest[self._packs] = self._find_route(sample), longest
        if self.route.path == "plain":
            self._announce(work, self.route.reason)
        return self.route

    @property
    def arithmetics(self) -> list[str]:
        """Those that are worth trying for this model and device, the fastest first."""
        assert self.route is not None
        device = device_of(self.inner)
        if self.inner.dtype == torch.float64:
            return ["float64"]
        return ["split"] * has_tensor_cores(device, self.inner.dtype) + ["float32", "float64"]

    def forward_pass(
        self, arithmetic: str = "float32", *, training: bool = False, compiled: bool = False
    ) -> ForwardPass:
        """Until it is known what rounding does to κ, as for any other work than the probe, `auto` is float32."""
        assert self.route is not None
        arithmetic = "float32" if arithmetic == "auto" else arithmetic
        return self._pass(
            TreePass if self.route.path == "tree" else PlainPass, Mode(arithmetic, training, self._packs, compiled)
        )

    def first_layer_is_blind(self, tap: str) -> bool:
        """Whether the tap of layer 1 comes before any attention, and so sees the last token alone."""
        if tap.endswith(("_input", "mlp_output")) and tap not in self._blind:
            self.parts.require_tap(tap)
            plain = self._pass(PlainPass, Mode(stock=True))
            plain.layers = 1
            with full_precision(plain.device), self._refusing():
                first, second = (plain.features(np.array([row]), tap) for row in ([5, 6, 7], [5, 8, 7]))
            self._blind[tap] = distance(first, second) < 1e-6
        return self._blind.get(tap, False)

    def own_reading(self, rows: list[list[int]]) -> Values:
        """Every tap and the logits at each row's last token, by the model's own forward pass. They are on the CPU."""
        with full_precision(device_of(self.inner)), self._refusing():
            by_row = [self._own_values(Sample([row]), "float32") for row in rows]
        return {site: torch.stack([values[site][-1] for values in by_row]).cpu() for site in by_row[0]}

    def _pass(self, kind: type[ForwardPass], mode: Mode) -> ForwardPass:
        if (kind, mode) not in self._passes:
            self._passes[kind, mode] = kind(self._outer, self.parts, self._quirks, mode)
        return copy.copy(self._passes[kind, mode])

    def _find_route(self, sample: Sample) -> Route:
        """With a user's code in the model, the truth is each row by itself, since `output[0]` may mean the only row."""
        self._quirks.takes_one_row = self._has_users_code
        with full_precision(device_of(self.inner)):
            with self._refusing():
                own = self._own_values(sample, "float32")
                if not self._has_users_code and sample.gap_before_the_branch(own) > 10 * TOLERANCE["float32"]:
                    raise InputError("it is not causal: a token's features depend on later tokens or on chance")
            route = self._try_tree(sample, own)
            if route.path == "plain":
                self._passes = {key: found for key, found in self._passes.items() if key[0] is PlainPass}
                self._prepare_plain(sample, own)
        return route

    def _own_values(self, sample: Sample, arithmetic: str) -> Values:
        plain = self._pass(PlainPass, Mode(arithmetic, stock=True))
        assert isinstance(plain, PlainPass)
        return sample.own_values(plain)

    def _try_tree(self, sample: Sample, own: Values) -> Route:
        if name := foreign_forward(self._outer):
            is_dispatched = any(hasattr(module, "_hf_hook") for module in self._outer.modules())
            why = "the model is offloaded or spread over devices" if is_dispatched else f"{name} has a replaced forward"
            return Route("plain", None, why)
        try:
            tree = self._pass(TreePass, Mode(packs=self._packs))
            values = sample.values(tree)
            found = distances(values, own)
            beyond = [where for where, size in found.items() if size > TOLERANCE["float32"]]
            largest = max(found.values())
            if not beyond or (largest < 1 and self._agrees_in_float64(sample)):
                self._quirks.has_separable_logits = LOGITS in values and self._is_separable(tree, sample, values)
                return Route("tree", largest)
        except OUT_OF_MEMORY:
            raise
        except Exception as error:  # any architecture's code may fail on a pack, in any way
            return Route("plain", None, f"the model's code does not run on a prefix tree ({one_line(error):.120})")
        why = f"a prefix tree differs from the model's own forward pass by {largest:.1g}, first in {beyond[0]}"
        return Route("plain", largest, why)

    def _agrees_in_float64(self, sample: Sample) -> bool:
        """Rounding can grow in a sensitive model, or flip a choice of experts. Only a fault stays in float64."""
        found = distances(
            sample.values(self._pass(TreePass, Mode("float64", packs=self._packs))), self._own_values(sample, "float64")
        )
        return max(found.values()) <= TOLERANCE["float64"]

    def _is_separable(self, tree: ForwardPass, sample: Sample, values: Values) -> bool:
        """Whether a few rows of the head give those tokens' logits. A hook on the logits may need all of them."""
        head = self.inner.get_output_embeddings()
        if type(head) is not nn.Linear or any(map(has_hooks, (self._outer, self.inner, head))):
            return False
        tokens: Tensor = values[LOGITS][0].topk(3).indices
        hidden, expected = sample.before_the_logits(values), values[LOGITS][:, tokens]
        return _holds(lambda: distance(tree.logits_from_some_rows(hidden, tokens), expected) <= TOLERANCE["float32"])

    def _prepare_plain(self, sample: Sample, own: Values) -> None:
        """Find out whether rows may share a batch, and whether logits follow from the last block's output alone."""
        quirks = self._quirks
        if quirks.takes_one_row:
            quirks.takes_one_row = False
            quirks.takes_one_row = not _holds(lambda: self._batches_agree(sample, own))
        if LOGITS not in own or _holds(lambda: self._lens_agrees(sample, own)):
            return
        why = f"its logits do not follow from the output of the last block in {self.parts.blocks}"
        if not self._has_users_code:
            raise InputError(f"This {self.parts.model_type} model cannot be measured: {why}.")
        quirks.why_no_logits = f"With this model's hooks only features can be scored, since {why}."

    def _batches_agree(self, sample: Sample, own: Values) -> bool:
        if max(distances(self._own_values(sample, "float32"), own).values()) <= TOLERANCE["float32"]:
            return True
        together = self._own_values(sample, "float64")
        self._quirks.takes_one_row = True
        return max(distances(together, self._own_values(sample, "float64")).values()) <= TOLERANCE["float64"]

    def _lens_agrees(self, sample: Sample, own: Values) -> bool:
        """A hook may treat the last token apart, and the lens takes each token for the last."""
        last = sample.last_logits
        lens = self._pass(PlainPass, Mode(stock=True)).logits(sample.before_the_logits(own)[last])
        return distance(lens, own[LOGITS][last]) <= TOLERANCE["float32"]

    def _announce(self, work: Work, reason: str) -> None:
        said = _announced.setdefault(self._outer, set())
        if work.name not in said and is_first_process():
            said.add(work.name)
            times = work.saving()
            longer = f"about {times:.2g} times as long" if times >= 1.1 else "little longer"
            singly = ", of one row for its hooks," * self._quirks.takes_one_row
            console.print(f"{work.name} runs in plain batches{singly} and takes {longer}, since {reason}.")

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except OUT_OF_MEMORY:
            raise
        except Exception as error:
            why = error if isinstance(error, InputError) else f"its forward pass fails in float32 ({one_line(error)})"
            hint = " Its hooks are given float32 or float64, whatever its dtype." * self._has_users_code
            raise InputError(f"This {self.parts.model_type} model cannot be measured: {why}.{hint}") from error


def _holds(test: Callable[[], bool]) -> bool:
    """It runs the model's code on shapes that the code may not expect."""
    try:
        return test()
    except OUT_OF_MEMORY:
        raise
    except Exception:
        return False
