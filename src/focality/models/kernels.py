"""The arithmetic of the forward pass: as accurate as float32, whatever dtype the weights have."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

SLAB = 2**21  # weights widened at a time on a CPU: few enough to stay in its cache until they are used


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


def widening_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """x @ weight.T + bias in x's dtype, without ever holding a widened copy of the model."""
    # Slabs also make a CPU faster on a matrix as large as a vocabulary's, even with nothing to widen.
    as_it_is = weight.dtype == x.dtype and (weight.numel() <= 8 * SLAB or not x.is_cpu)
    if as_it_is or torch.is_autocast_enabled(x.device.type):
        return functional.linear(x, weight, bias)
    bias = None if bias is None else bias.to(x.dtype)
    step = max(256, (SLAB if x.is_cpu else 32 * SLAB) // weight.shape[1])
    if step >= len(weight) or torch.is_grad_enabled():
        return functional.linear(x, weight.to(x.dtype), bias)
    result = x.new_empty(*x.shape[:-1], len(weight))
    rows, columns = x.reshape(-1, x.shape[-1]), result.view(-1, len(weight))
    for part, place in zip(weight.split(step), columns.split(step, 1), strict=True):
        torch.mm(rows, part.to(x.dtype).T, out=place)
    return result if bias is None else result.add_(bias)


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
    if x.is_cuda:
        products = torch.mm(terms.flatten(0, 1), weight.T, out_dtype=torch.float32)
    else:  # the same products, for checking the method where there are no tensor cores
        products = widening_linear(terms.flatten(0, 1).float(), weight, None)
    result = products.view(len(terms), len(rows), -1).sum(0).div_(scale)
    return (result if bias is None else result.add_(bias)).view(*x.shape[:-1], -1)


def tanh_gelu(x: Tensor) -> Tensor:
    """GPT-2's and GPT-J's activation, which transformers computes in eight passes over memory."""
    if x.requires_grad or not x.is_cpu:
        return functional.gelu(x, approximate="tanh")
    # (1 + tanh(u)) / 2 is sigmoid(2u), and a CPU's sigmoid is several times faster than its tanh.
    k = 2 * math.sqrt(2 / math.pi)
    return torch.addcmul(x.new_tensor(k), x, x, value=0.044715 * k).mul_(x).sigmoid_().mul_(x)
