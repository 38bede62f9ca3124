"""The arithmetic of the forward pass: as accurate as float32, whatever dtype the weights have."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

SLAB = 2**21  # weights widened at a time on a CPU: few enough to stay in its cache until they are used
_HAS_WIDE_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


class Activation(NamedTuple):
    """One that oneDNN applies to a product as it writes it."""

    name: str
    variant: str = ""


NO_ACTIVATION = Activation("none")


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Suspend autocast, TF32 and the CPU's bfloat16 matrix mode, any of which makes high orders noise."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    overall = "highest"
    with suppress(RuntimeError):  # torch refuses to say once a backend has been set on its own
        overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def product_dtype(device: torch.device, otherwise: torch.dtype) -> torch.dtype:
    """Autocast's, if that is on."""
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else otherwise


def suits_onednn(x: Tensor) -> bool:
    """With AVX-512, oneDNN's float32 products are up to twice as fast as those of torch's default library.

    The processor's features decide, and never a timing, so that a resumed run rounds as it did before.
    """
    return (
        _HAS_WIDE_ONEDNN
        and x.is_cpu
        and x.dtype == torch.float32
        and x.numel() > 0
        and not torch.compiler.is_compiling()
    )


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation = NO_ACTIVATION) -> Tensor:
    """The weight is float32, and may be `packed`. It has no gradient."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation.name, [], activation.variant)


def packed(weight: Tensor) -> Tensor:
    """A float32 copy in the layout that oneDNN would otherwise make for each product."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach().float().contiguous(), 1024)


def widening_linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation = NO_ACTIVATION) -> Tensor:
    """x @ weight.T + bias in x's dtype, without a gradient, and without ever holding a widened copy of the model.

    An activation needs an `x` that `suits_onednn`.
    """
    multiply: Callable[..., Tensor] = (
        partial(onednn_linear, activation=activation) if suits_onednn(x) else functional.linear
    )
    bias = None if bias is None else bias.to(x.dtype)
    step = max(256, (SLAB if x.is_cpu else 32 * SLAB) // weight.shape[1])
    # Slabs also make a CPU faster on a matrix as large as a vocabulary's, even with nothing to widen.
    if step >= len(weight) or (weight.dtype == x.dtype and (weight.numel() <= 8 * SLAB or not x.is_cpu)):
        return multiply(x, weight.to(x.dtype), bias)
    result = x.new_empty(*x.shape[:-1], len(weight))
    for start in range(0, len(weight), step):
        part = slice(start, start + step)
        result[..., part] = multiply(x, weight[part].to(x.dtype), None if bias is None else bias[part])
    return result


def split_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The same from 16-bit products, which tensor cores multiply exactly and add in float32.

    The weights are exact in 16 bits already. The activations are written as a sum of 16-bit terms: two
    of float16 hold 22 of float32's 24 bits, and three of bfloat16 hold all.
    """
    if weight.dtype not in (torch.float16, torch.bfloat16):
        return widening_linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1])
    # A power of two rounds nothing. It puts each row's largest entry just under 2**14, so that the first
    # term cannot overflow float16 and the second stays clear of its subnormals.
    exponent = torch.frexp(rows.abs().amax(1, keepdim=True)).exponent.clamp(min=-100)
    scale = ((141 - exponent) << 23).view(torch.float32)  # 2**(14 - exponent), built from its bits
    rest = rows * scale
    terms = rest.new_empty(2 if weight.dtype == torch.float16 else 3, *rows.shape, dtype=weight.dtype)
    for term in terms:
        rest -= term.copy_(rest)
    products = tensor_core_product(terms.flatten(0, 1), weight)
    result = products.view(len(terms), len(rows), -1).sum(0).div_(scale)
    return (result if bias is None else result.add_(bias)).view(*x.shape[:-1], -1)


def tensor_core_product(x: Tensor, weight: Tensor) -> Tensor:
    """Of two 16-bit matrices, in float32. A CPU gives the same products, for checking the method."""
    return torch.mm(x, weight.T, out_dtype=torch.float32) if x.is_cuda else widening_linear(x.float(), weight, None)


def has_tensor_cores(device: torch.device, dtype: torch.dtype) -> bool:
    since = {torch.float16: (7, 0), torch.bfloat16: (8, 0)}
    return device.type == "cuda" and dtype in since and torch.cuda.get_device_capability(device) >= since[dtype]


def tanh_gelu(x: Tensor) -> Tensor:
    """GPT-2's and GPT-J's activation, which transformers computes in eight passes over memory."""
    if x.requires_grad or not x.is_cpu:
        return functional.gelu(x, approximate="tanh")
    # (1 + tanh(u)) / 2 is sigmoid(2u), and a CPU's sigmoid is several times faster than its tanh.
    k = 2 * math.sqrt(2 / math.pi)
    return torch.addcmul(x.new_tensor(k), x, x, value=0.044715 * k).mul_(x).sigmoid_().mul_(x)


class SummedCrossEntropy(torch.autograd.Function):
    """Logits are wide, and torch's own takes twice as many passes over them."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor) -> Tensor:
        top, at_labels = logits.amax(1, keepdim=True), labels[:, None]
        weights = (logits - top).exp_()
        total = weights.sum(1, keepdim=True)
        ctx.save_for_backward(weights, total, at_labels)
        return (total.log() + top - logits.gather(1, at_labels)).sum()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        weights, total, at_labels = ctx.saved_tensors
        return (weights * (gradient / total)).scatter_add_(1, at_labels, -gradient.expand(at_labels.shape)), None
