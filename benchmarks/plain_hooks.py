"""Patching as one would write it first: hooks on the stock model, and a whole row for each layer and token.

It is the tests' reference and the benchmark's baseline.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.reference import ATTENTION, BLOCKS
from focality.probe.patch_pairs import Pair

PROJECTION = {"opt": "out_proj", "gptj": "out_proj", "gpt2": "c_proj", "gpt_neox": "dense"}  # else "o_proj"


def hook(model: Any, site: str, layer: int, change: Any) -> Any:
    """`change` gets [tokens, width], and may write to it."""
    kind = model.config.model_type
    block = model.base_model.get_submodule(BLOCKS.get(kind, "layers"))[layer]
    attention = getattr(block, ATTENTION.get(kind, "self_attn"))
    if site.startswith("head_"):
        head, heads = int(site.removeprefix("head_")) - 1, model.config.num_attention_heads
        projection = getattr(attention, PROJECTION.get(kind, "o_proj"))
        return projection.register_forward_pre_hook(lambda _, args: change(_rows(args[0]).chunk(heads, 1)[head]))
    mlp = block.fc2 if kind == "opt" else block.mlp
    module = {"residual": block, "attention_output": attention, "mlp_output": mlp}[site]
    return module.register_forward_hook(lambda _, args, out: change(_rows(out[0] if isinstance(out, tuple) else out)))


def _rows(value: Tensor) -> Tensor:
    return value.view(-1, value.shape[-1])


def activations(model: Any, rows: Tensor, sites: Sequence[str]) -> dict[tuple[str, int], Tensor]:
    """By site and layer, [rows, length, width]."""
    found = {}

    def keep(key: tuple[str, int], value: Tensor) -> None:
        found[key] = value.clone().view(*rows.shape, -1)

    layers = range(model.config.num_hidden_layers)
    hooks = [hook(model, site, layer, partial(keep, (site, layer))) for site in sites for layer in layers]
    model.base_model(rows, use_cache=False)
    for each in hooks:
        each.remove()
    return found


def differences(model: Any, rows: Tensor, targets: Tensor) -> Tensor:
    """`targets` is [rows, 2]. Only their two rows of the head are multiplied."""
    last, head = model.base_model(rows, use_cache=False).last_hidden_state[:, -1], model.get_output_embeddings()
    logits = (head.weight[targets] @ last[:, :, None])[..., 0] + (0 if head.bias is None else head.bias[targets])
    return logits[:, 1] - logits[:, 0]


@torch.no_grad()
def unpatched(model: Any, pairs: Sequence[Pair]) -> Iterator[tuple[Any, ...]]:
    """For the pairs of each length: their indices, their two rows and targets, and the difference for each row."""
    for length in {len(pair.own.ids) for pair in pairs}:
        chosen = [i for i, pair in enumerate(pairs) if len(pair.own.ids) == length]
        own, other = torch.tensor([[pairs[i].own.ids, pairs[i].other.ids] for i in chosen]).unbind(1)
        targets = torch.tensor([[pairs[i].own.target, pairs[i].other.target] for i in chosen])
        yield chosen, own, other, targets, differences(model, own, targets), differences(model, other, targets)


@torch.no_grad()
def shares(model: Any, pairs: Sequence[Pair], sites: Sequence[str], batch_size: int = 128) -> list[np.ndarray]:
    """For each pair, [sites, layers, tokens]. Tokens before the first that differs are not run, and are 0."""
    results = [np.zeros((len(sites), model.config.num_hidden_layers, len(pair.own.ids))) for pair in pairs]
    for chosen, own, other, targets, start, end in unpatched(model, pairs):
        places = ((own != other).cumsum(1) > 0).nonzero()
        for (site, layer), values in activations(model, other, sites).items():
            for pair, token in (batch.T for batch in places.split(batch_size)):
                index = torch.arange(len(pair)) * own.shape[1] + token
                handle = hook(model, site, layer, partial(_write, index, values[pair, token]))
                moved = (differences(model, own[pair], targets[pair]) - start[pair]) / (end - start)[pair]
                handle.remove()
                for i, position, share in zip(pair.tolist(), token.tolist(), moved.tolist(), strict=True):
                    results[chosen[i]][sites.index(site), layer, position] = share
    return results


def _write(index: Tensor, values: Tensor, features: Tensor) -> None:
    features[index] = values


def by_word(pairs: Sequence[Pair], found: Sequence[np.ndarray]) -> np.ndarray:
    """In the order of the table of patches."""
    sums = [
        np.stack([each[..., word.tokens].sum(-1) for word in p.words], -1) for p, each in zip(pairs, found, strict=True)
    ]
    return np.concatenate([each.ravel() for each in sums])
