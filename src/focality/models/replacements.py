"""Faster versions of common modules, for the twin. Any other module runs as it is."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from focality.models.kernels import tanh_gelu
from focality.models.widening import as_stored


def replacement(module: Any, linear: Callable[..., Tensor]) -> Callable[[Tensor], Tensor] | None:
    """Weights are looked up at each call, since PEFT adapts a parameter by swapping it."""

    def product(x: Tensor, weight: Tensor) -> Tensor:
        if torch.is_grad_enabled() and not torch.is_autocast_enabled(x.device.type) and not weight.requires_grad:
            return functional.linear(x, weight, module.bias)  # autograd then keeps no widened copy
        return linear(x, as_stored(weight), module.bias)

    kind = type(module)
    if kind is nn.Linear:
        return lambda x: product(x, module.weight)
    if kind.__name__ == "Conv1D":
        return lambda x: product(x, module.weight.T)
    if kind.__name__ == "NewGELUActivation":
        return tanh_gelu
    if _has_the_code_of(kind.forward, LlamaRMSNorm.forward):  # many architectures have a copy of it
        return lambda x: functional.rms_norm(x, module.weight.shape, module.weight.to(x.dtype), module.variance_epsilon)
    return None


def _has_the_code_of(function: Any, model: Any) -> bool:
    fields = "co_code", "co_names", "co_consts"
    return all(getattr(function.__code__, name) == getattr(model.__code__, name) for name in fields)
