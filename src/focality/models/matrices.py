"""The product of a linear module, by the fastest kernel that is as accurate as float32."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from focality.models import kernels
from focality.models.kernels import NO_ACTIVATION, Activation
from focality.models.module_state import Mode
from focality.models.parts import Parts
from focality.models.widening import as_stored

MOST_PACKED = 2**28  # weights; packing gains a tenth, which for a larger model is not worth the memory
FEW_ROWS = 8  # with fewer, a matrix is not packed, which spares a head that only the check uses
PackedWeights = dict[tuple[object, bool], tuple[int, Tensor]]  # by Matrix and direction, with the weight's version


class Kernels(NamedTuple):
    splits: bool
    packs: bool  # whether a packed copy of each matrix is kept, where oneDNN is used
    store: PackedWeights


def kernels_for(mode: Mode, parts: Parts, store: PackedWeights) -> Kernels:
    is_small = parts.block_weights + parts.head_weights <= MOST_PACKED
    return Kernels(mode.arithmetic == "split", mode.packs and is_small and mode.arithmetic == "float32", store)


def is_plain_linear(module: Any) -> bool:
    return type(module) is nn.Linear or type(module).__name__ == "Conv1D"


class Matrix:
    """It stands in for the module's `forward`. Autograd keeps no copy of a frozen weight, whatever the dtypes."""

    def __init__(self, module: Any, options: Kernels, weight: Tensor | None = None) -> None:
        """`weight` is the one that the module has while it runs, if that is not the one that it has now."""
        self._module, self._options = module, options
        self._is_transposed = type(module) is not nn.Linear
        self._own: Any = module._parameters.get("weight") if weight is None else weight

    def __call__(self, x: Tensor) -> Tensor:
        weight, bias, dtype = self._weight(), self._module.bias, kernels.product_dtype(x.device, x.dtype)
        if torch.is_grad_enabled() and (weight.requires_grad or (bias is not None and bias.requires_grad)):
            return functional.linear(x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype))
        if weight.dtype == dtype and (dtype.itemsize < 4 or not x.is_cpu):
            return functional.linear(x, weight, bias)
        if torch.is_grad_enabled() and x.requires_grad:
            return _FrozenProduct.apply(x.to(dtype), self)
        return self.product(x.to(dtype))

    def can_fuse(self, x: Tensor) -> bool:
        """Whether `product` takes an activation for this input."""
        is_plain = not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or self._options.splits)
        return is_plain and kernels.suits_onednn(x)

    def product(self, x: Tensor, activation: Activation = NO_ACTIVATION, *, backward: bool = False) -> Tensor:
        bias = None if backward else self._module.bias
        if self._uses_packed(x):
            return kernels.onednn_linear(x, self._packed_weight(backward), bias, activation)
        weight = self._weight().T if backward else self._weight()
        if self._options.splits:
            return kernels.split_linear(x, weight, bias)
        return kernels.widening_linear(x, weight, bias, activation)

    def _weight(self) -> Tensor:
        """[outputs, inputs]. It is looked up at each call, since PEFT adapts a parameter by swapping it."""
        weight = as_stored(self._module.weight)
        return weight.T if self._is_transposed else weight

    def _uses_packed(self, x: Tensor) -> bool:
        has_rows = x.numel() >= FEW_ROWS * x.shape[-1]
        is_fast = self._options.packs and kernels.suits_onednn(x) and has_rows
        return is_fast and self._module.weight is self._own

    def _packed_weight(self, backward: bool) -> Tensor:
        stored = as_stored(self._own)
        version = 0 if stored.is_inference() else stored._version
        store, key = self._options.store, (self, backward)
        if key not in store or store[key][0] != version:
            weight = self._to_pack()
            store[key] = version, kernels.packed(weight.T if backward else weight)
        return store[key][1]

    def _to_pack(self) -> Tensor:
        return self._weight()


class Lora(Matrix):
    """It stands in for the `forward` of PEFT's layer.

    Without gradients, the adapter is added to the packed float32 copy. The model's own weights stay as they are.
    """

    def __init__(self, layer: Any, options: Kernels) -> None:
        super().__init__(layer.base_layer, options)
        self._layer = layer

    @staticmethod
    def suits(layer: Any) -> bool:
        if (type(layer).__module__, type(layer).__name__) != ("peft.tuners.lora.layer", "Linear"):
            return False
        is_special = layer.lora_variant or layer.merged or layer.disable_adapters or any(layer.lora_bias.values())
        return is_plain_linear(layer.base_layer) and not is_special and not any(map(has_hooks, layer.modules()))

    def __call__(self, x: Tensor) -> Tensor:
        if self.can_fuse(x):
            return self.product(x)
        layer, result = self._layer, self._layer.base_layer(x).flatten(0, -2)
        for name in self._adapters():
            narrow = layer.lora_A[name](layer.lora_dropout[name](x)).flatten(0, -2)
            up = as_stored(layer.lora_B[name].weight).to(narrow.dtype)
            result = torch.addmm(result, narrow, up.T, alpha=layer.scaling[name])  # PEFT takes three passes for this
        return result.unflatten(0, x.shape[:-1])

    def _adapters(self) -> list[str]:
        return [name for name in self._layer.active_adapters if name in self._layer.lora_A]

    def can_fuse(self, x: Tensor) -> bool:
        return super().can_fuse(x) and self._uses_packed(x) and not self._has_dropout()

    def _has_dropout(self) -> bool:
        return any(dropout.training for dropout in self._layer.lora_dropout.values())

    def _to_pack(self) -> Tensor:
        layer, weight = self._layer, self._weight().float()
        for name in self._adapters():
            down, up = (as_stored(part[name].weight).float() for part in (layer.lora_A, layer.lora_B))
            weight = torch.addmm(weight, up, down, alpha=layer.scaling[name])
        return weight


def has_hooks(module: nn.Module) -> bool:
    everywhere = nn.modules.module
    hooks = module._forward_hooks, module._forward_pre_hooks
    return any((*hooks, everywhere._global_forward_hooks, everywhere._global_forward_pre_hooks))


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Matrix) -> Tensor:
        ctx.matrix = matrix
        return matrix.product(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.product(gradient, backward=True), None
