"""Compiled training, for a GPU, where small steps are bound by kernel launches."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from focality.errors import one_line
from focality.models.tree_pass import TreePass

TOLERANCE = 0.05  # for the gradient, as a share of its length; mixed precision rounds it by about a hundredth


def objection(
    eager: TreePass, compiled: TreePass, loss: Callable[[TreePass], Tensor], weights: Sequence[Tensor]
) -> str | None:
    """Why the compiled pass should not be used, or None if this step's gradient is the same."""

    def gradient(forward: TreePass) -> Tensor:
        with forward.without_dropout():
            found = torch.autograd.grad(loss(forward), weights, materialize_grads=True)
        return torch.cat([each.flatten() for each in found])  # a copy, since a CUDA graph writes over its outputs

    expected = gradient(eager)
    try:
        # A CUDA graph warms up on its first call, is recorded on the second, and is replayed on the third.
        gaps = [float((gradient(compiled) - expected).norm() / expected.norm().clamp(min=1e-30)) for _ in range(3)]
        with torch.random.fork_rng(
            [compiled.device] * (compiled.device.type == "cuda")
        ):  # with dropout it is other code
            torch.autograd.grad(loss(compiled), weights, allow_unused=True)
    except Exception as error:  # a missing compiler, an old GPU, or code that cannot be traced
        return f"it fails ({one_line(error):.120})"
    return None if all(gap <= TOLERANCE for gap in gaps) else f"its gradient is off by {max(gaps):.1g}"
