"""The probe against plain batches, against shapiq driving those, and against a tree on the stock KV cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import shapiq
import torch

from benchmarks import cached_prefixes, reference, work
from benchmarks.reference import encode_prompts
from focality import Interactions, Probe, Problem
from focality.models import kernels
from focality.models.hardware import matmul_rate, seconds
from focality.models.kernels import full_precision
from focality.models.parts import Parts
from focality.models.tokens import Encoded, mask_token
from focality.probe.rows import Rows

SAMPLE_TOKENS = {"cpu": 20_000, "cuda": 500_000}
CACHE_NODES = {"cpu": 30_000, "cuda": 400_000}
CACHE_BATCH_SIZES = {"cpu": (128, 256, 512), "cuda": (1024, 4096)}
BATCH_SIZES = {"cpu": (32, 64, 128, 256), "cuda": (256, 1024, 2048)}


def tokens_of(prompt: Encoded) -> int:
    return len(prompt.ids) << max(prompt.owners) + 1


def probe(
    name: str, problems: Callable[[], list[Problem]], arithmetic: str = "auto", *, with_cache_peer: bool = True
) -> dict[str, str]:
    """Ours is timed whole, planning and focality included. The peers run on a sample, scaled by tokens."""
    model, tokenizer = work.model_of(name, float32=name != work.OPT_SHAPE), work.tokenizer_of(name)
    prompts, device = problems(), model.device.type
    encoded, mask = encode_prompts(tokenizer, prompts), mask_token(tokenizer, None)
    make = partial(Probe, model, tokenizer, arithmetic=arithmetic)
    make()(["Warm up with 1 plus 2"])
    games, routes = list[Interactions](), []

    def ours() -> None:
        probe = make()
        games[:] = probe(prompts)
        routes.append(probe.route)
        for game in games:
            game.focality_by_type(), game.focality_by_order()

    repeats = 3 if len(prompts) == 1 else 1  # of both sides, for work of a second or two
    our_time = min(seconds(ours) for _ in range(repeats))
    plan, model = make().plan(prompts), model.float()

    sample: list[int] = []
    for i in np.random.default_rng(0).permutation(len(prompts)):
        if sum(tokens_of(encoded[j]) for j in [*sample, i]) <= SAMPLE_TOKENS[device]:
            sample.append(i)
    sample = sample or [min(range(len(prompts)), key=lambda i: tokens_of(encoded[i]))]
    chosen = [encoded[i] for i in sample]
    scale = plan.tokens / sum(map(tokens_of, chosen))
    theirs: list[np.ndarray] = []
    with full_precision(model.device):
        batch_size = best_batch_size(model, reference.all_rows(max(chosen, key=tokens_of), mask))
        plain = scale * min(
            seconds(lambda: theirs.extend(reference.row_by_row(model, chosen, mask, batch_size)))
            for _ in range(repeats)
        )
        with_shapiq = scale * seconds(lambda: [exact_computer(model, p, mask, batch_size) for p in chosen])
        if with_cache_peer:
            with_cache, cache_batch = kv_cache_peer(model, encoded, games, mask, plan.nodes, repeats)
            cache_peer = f"{with_cache / our_time:.2f}× (batches of {cache_batch})"
    rate = best_rate(device)
    error = max(
        np.abs(
            games[i].focality_by_order() - Interactions(games[i].words, games[i].roles, scores).focality_by_order()
        ).max()
        for i, scores in zip(sample, theirs, strict=False)
    )
    work.require(error < 0.01, f"κ differs by {error}")
    distinct = {row.tobytes() for prompt in encoded for row in reference.all_rows(prompt, mask).short().numpy()}
    return {
        "ours": f"{our_time:.2f} s for {plan.nodes:,} nodes (route {routes[-1]})",
        "tokens to nodes": f"{plan.tokens / plan.nodes:.1f}",
        "against plain batches": f"{plain / our_time:.1f}× (batches of {batch_size}, {1 / scale:.1%} of the tokens)",
        "without repeated rows": f"{plain * sum(map(len, distinct)) / 2 / plan.tokens / our_time:.1f}×",
        "against the KV-cache tree": cache_peer if with_cache_peer else "not timed",
        "against shapiq": f"{with_shapiq / our_time:.1f}×",
        "of the matrix rate": f"{operations(model) * plan.nodes / our_time / rate:.0%} of {rate / 1e9:.0f} GFLOP/s",
        "largest difference in κ": f"{error:.0e}",
    }


def kv_cache_peer(
    model: Any, encoded: list[Encoded], games: list[Interactions], mask: int, nodes: int, repeats: int
) -> tuple[float, int]:
    """Its seconds at its best batch size, and that size. A large job is timed on its first prompts, scaled by nodes."""
    sizes, order = CACHE_BATCH_SIZES[model.device.type], sorted(range(len(encoded)), key=lambda i: encoded[i].ids)
    count = len(order)
    while count > 1 and Rows([encoded[i] for i in order[:count]], mask).nodes > CACHE_NODES[model.device.type]:
        count = count * 3 // 4
    some, found = [encoded[i] for i in order[:count]], list[np.ndarray]()

    def run(size: int) -> None:
        found[:] = cached_prefixes.scores(model, some, mask, size)

    time, size = min((seconds(partial(run, size)), size) for size in sizes for _ in range(repeats))
    error = max(np.abs(games[i].scores - scores).max() for i, scores in zip(order, found, strict=False))
    work.require(error < 1e-3, f"the KV-cache tree's scores differ by {error}")
    return time * nodes / Rows(some, mask).nodes, size


def best_rate(device: str) -> float:
    """Of the float32 products of torch's default library, NumPy's, and oneDNN with packed weights."""
    rates = [matmul_rate(device, 50)]
    for rows, inputs, outputs in [(1024, 1024, 1024), (512, 768, 3072), (256, 768, 768)] * (device == "cpu"):
        x, weight = torch.rand(rows, inputs), torch.rand(outputs, inputs)
        products = [partial(torch.nn.functional.linear, x, weight), partial(np.matmul, x.numpy(), weight.numpy().T)]
        if torch.backends.mkldnn.is_available():
            products.insert(0, partial(kernels.onednn_linear, x, kernels.packed(weight), None))
        rates += [2 * rows * inputs * outputs / min(seconds(product) for _ in range(50)) for product in products]
    return max(rates)


def best_batch_size(model: Any, rows: torch.Tensor) -> int:
    sizes = BATCH_SIZES[model.device.type]
    rows = rows[: sizes[-1]].to(model.device)
    return min(sizes, key=lambda size: seconds(lambda: [reference.features(model, part) for part in rows.split(size)]))


def exact_computer(model: Any, prompt: Encoded, mask: int, batch_size: int) -> None:
    """shapiq takes one number for each coalition, so it runs once a layer, here on features that are kept."""
    n, scores = max(prompt.owners) + 1, reference.row_by_row(model, [prompt], mask, batch_size)[0]
    for layer in scores:
        game = partial(lambda values, coalitions: values[coalitions @ (1 << np.arange(n))], layer)
        shapiq.ExactComputer(n_players=n, game=game)("Moebius", order=n)


def operations(model: Any) -> int:
    """For each node, in the matrix products that the probe needs: it stops before the last MLP."""
    blocks = model.get_submodule(Parts.of(model).blocks)
    matrices = [(name, w.numel()) for name, w in blocks[0].named_parameters() if w.ndim == 2]
    return 2 * sum(size * (len(blocks) - ("mlp" in name or "fc" in name)) for name, size in matrices)
