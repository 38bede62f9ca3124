"""Faster versions of common modules, for the twin. Any other module runs as it is, and the check covers them all.

transformers gives each architecture its own copy of common code, so a module is known by its code and not its class.
"""

import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.llama import modeling_llama as llama

from focality.models.kernels import Activation, tanh_gelu
from focality.models.matrices import Kernels, Lora, Matrix, has_hooks, is_plain_linear

_ROTATE = "apply_rotary_pos_emb"
_TANH_GELU = Activation("gelu", "tanh")
_ACTIVATIONS = {
    "NewGELUActivation": _TANH_GELU,
    "GELUTanh": _TANH_GELU,
    "GELUActivation": Activation("gelu", "none"),
    "SiLUActivation": Activation("swish"),
    "ReLU": Activation("relu"),
}
# For an MLP that is not gated, or a block that holds one: its first matrix, and the activation that only it feeds.
_FIRST_HALVES = {
    "GPT2MLP": ("c_fc", "act"),
    "GPTJMLP": ("fc_in", "act"),
    "GPTNeoXMLP": ("dense_h_to_4h", "act"),
    "OPTDecoderLayer": ("fc1", "activation_fn"),
    "PhiMLP": ("fc1", "activation_fn"),
}


def speed_up(twin: nn.Module, options: Kernels, *, training: bool) -> None:
    modules: list[Any] = list(twin.modules())
    for module in modules:
        if forward := _replacement(module, options):
            vars(module)["forward"] = forward
    for module in () if training else modules:
        _speed_up_without_gradients(module)


def _replacement(module: Any, options: Kernels) -> Callable[..., Any] | None:
    if is_plain_linear(module):
        return Matrix(module, options)
    if Lora.suits(module):
        return Lora(module, options)
    if type(module).__name__ == "NewGELUActivation":
        return tanh_gelu
    if _has_the_code_of(type(module).forward, llama.LlamaRMSNorm.forward):
        return lambda x: _rms_norm(x, module.weight, module.variance_epsilon)
    return None


def _speed_up_without_gradients(module: Any) -> None:
    forward = inspect.unwrap(type(module).forward)
    if names := _FIRST_HALVES.get(type(module).__name__):
        _fuse(*(getattr(module, name) for name in names))
    elif _has_the_code_of(forward, llama.LlamaMLP.forward) and not any(map(has_hooks, module.children())):
        _fuse(module.gate_proj, module.act_fn)
        vars(module)["forward"] = partial(_gated, module)
    elif _ROTATE in forward.__code__.co_names and _rotates_like_llama(forward.__globals__.get(_ROTATE)):
        vars(module)["forward"] = MethodType(_with_global(forward, _ROTATE, _rotate), module)


def _fuse(first: Any, activation: Any) -> None:
    """The matrix applies the activation, and the activation's module is left with nothing to do."""
    matrix, kind, own = first.forward, _ACTIVATIONS.get(type(activation).__name__), activation.forward
    if kind and isinstance(matrix, Matrix) and not first._forward_hooks and not has_hooks(activation):
        vars(first)["forward"] = lambda x: matrix.product(x, kind) if matrix.can_fuse(x) else own(matrix(x))
        vars(activation)["forward"] = lambda x: x


def _gated(mlp: Any, x: Tensor) -> Tensor:
    return mlp.down_proj(mlp.act_fn(mlp.gate_proj(x)).mul_(mlp.up_proj(x)))


def _rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """A CPU has no fused kernel for it, and would write the squares out."""
    if not x.is_cpu or x.requires_grad:
        return functional.rms_norm(x, weight.shape, weight.to(x.dtype), epsilon)
    mean_square = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1])
    return (x * mean_square.add_(epsilon).rsqrt_()).mul_(weight)


def _rotate(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Rotary positions for [1, heads, nodes, width], in two passes over memory where the original takes five."""
    half = query.shape[-1] // 2
    cos, sin = cos[:, None], sin[:, None]

    def rotated(x: Tensor) -> Tensor:
        result = x * cos
        result[..., :half].addcmul_(x[..., half:], sin[..., :half], value=-1)
        result[..., half:].addcmul_(x[..., :half], sin[..., half:])
        return result

    return rotated(query), rotated(key)


def _rotates_like_llama(function: Any) -> bool:
    ours, model = map(_plain_function, (function, llama.apply_rotary_pos_emb))
    return _has_the_code_of(ours, model) and _has_the_code_of(ours.__globals__["rotate_half"], llama.rotate_half)


def _plain_function(function: Any) -> Any:
    """transformers wraps some in a module, to swap in kernels from the hub."""
    if isinstance(function, nn.Module):
        return inspect.getclosurevars(type(function).forward).nonlocals.get("func")
    return function


def _with_global(function: Any, name: str, value: Any) -> FunctionType:
    """A copy of the function that sees another value under this name. Its module is not changed."""
    copy = FunctionType(
        function.__code__, function.__globals__ | {name: value}, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _has_the_code_of(function: Any, model: Any) -> bool:
    def essence(each: Any) -> Any:
        code = getattr(inspect.unwrap(each), "__code__", None)
        return code and (code.co_code, code.co_names, [value for value in code.co_consts if not isinstance(value, str)])

    return essence(function) == essence(model)
