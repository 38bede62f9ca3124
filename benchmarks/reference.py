"""The probe as one would write it first: every masked row through the stock model, in plain batches.

It is the tests' reference and the benchmarks' baseline, and shares only the tokenizing with the product.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from focality import Prompt
from focality.models.tokens import Encoded, encode_probed
from focality.tasks.problem import Problem, as_problems

BLOCKS = {"opt": "decoder.layers", "gptj": "h", "gpt2": "h", "gemma3": "language_model.layers"}  # else "layers"
ATTENTION = {"opt": "self_attn", "gptj": "attn", "gpt2": "attn", "gpt_neox": "attention"}  # else "self_attn"


@torch.no_grad()
def features(model: Any, inputs: Tensor, tap: str = "mlp_input", position: int = -1, cache: Any = None) -> Tensor:
    """[rows, layers, width] for token ids or embeddings. It reads what the sublayers are given."""
    kind = model.config.model_type
    found, hooks = [], []

    def keep(value: Tensor) -> None:
        found.append(value.reshape(len(inputs), inputs.shape[1], -1)[:, position].clone())

    for block in model.base_model.get_submodule(BLOCKS.get(kind, "layers")):
        if tap == "residual":
            hooks.append(block.register_forward_hook(lambda _, args, output: keep(output)))
        else:
            name = ATTENTION.get(kind, "self_attn") if tap == "attention_input" else "fc1" if kind == "opt" else "mlp"
            hooks.append(
                getattr(block, name).register_forward_pre_hook(
                    lambda _, args, kwargs: keep(args[0] if args else kwargs["hidden_states"]), with_kwargs=True
                )
            )
    model.base_model(
        **{"inputs_embeds" if inputs.ndim == 3 else "input_ids": inputs}, cache=cache, use_cache=cache is not None
    )
    for hook in hooks:
        hook.remove()
    return torch.stack(found, 1)


def encode_prompts(tokenizer: Any, prompts: Sequence[str | Prompt | Problem]) -> list[Encoded]:
    return encode_probed(tokenizer, as_problems(prompts))


def kept_tokens(prompt: Encoded) -> Tensor:
    """[2**n, length]: whether each token stays in each subset."""
    owners = torch.tensor(prompt.owners)
    return (owners < 0) | (torch.arange(2 << max(prompt.owners))[:, None] >> owners.clamp(min=0) & 1).bool()


def all_rows(prompt: Encoded, mask: int) -> Tensor:
    return torch.where(kept_tokens(prompt), torch.tensor(prompt.ids), mask)


def score(found: Tensor, name: str = "cosine") -> np.ndarray:
    """[layers, 2**n] from the features of all subsets, ∅ first."""
    layers = []
    for layer in found.unbind(1):
        shifts = layer.double() - layer[0]
        lengths, dots = shifts.norm(dim=1), shifts @ shifts[-1]
        values = dots / (lengths[-1] * (lengths if name == "cosine" else lengths[-1]))
        layers.append(torch.where(torch.minimum(lengths, lengths[-1]) <= 1e-5 * layer[0].norm(), 0, values))
    return torch.stack(layers).cpu().numpy()


def row_by_row(model: Any, prompts: Sequence[Encoded], mask: int, batch_size: int = 256) -> list[np.ndarray]:
    return [
        score(torch.cat([features(model, rows.to(model.device)) for rows in all_rows(p, mask).split(batch_size)]))
        for p in prompts
    ]
