"""`arithmetic=auto` against whole probes in float64."""

import numpy as np
import pytest
import torch

from focality import Interactions, Method, Probe, Problem, load_run
from focality.models import check, kernels
from focality.probe.precision import predicted_error
from tests import tiny

PROMPTS = [Problem("What is the sum of 15 and 2? The answer is", 17), Problem("3 plus 4 is", 7), Problem("7", 7)]
METHODS = [
    Method("residual"),
    Method("residual", "projection"),
    Method(score="answer_log_odds"),
    Method(score="log_odds"),
]


def noisy(offset, seed=0):
    """Its norms take a large constant out of the residual stream, and with it the last digits of what matters."""
    model = tiny.model("gpt2", seed)
    model.transformer.wpe.weight.data += offset
    return model


def errors(games, exact):
    pairs = [pair for found, truth in zip(games, exact, strict=True) for pair in zip(found, truth, strict=True)]
    by_type = [np.abs(game.strengths.by_type() - truth.strengths.by_type()) for game, truth in pairs]
    by_order = [np.abs(game.focality_by_order() - truth.focality_by_order()) for game, truth in pairs]
    return tuple(max(np.nan_to_num(each).max() for each in part) for part in (by_type, by_order))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("offset", [0, 30, 300, 3000])
def test_auto_meets_the_bounds_and_takes_float64_only_for_a_noisy_model(offset, seed):
    probes = {
        name: Probe(noisy(offset, seed), tiny.tokenizer(), arithmetic=name) for name in ("auto", "float32", "float64")
    }
    auto, single, exact = (probe.compare(PROMPTS, METHODS) for probe in probes.values())
    by_type, by_order = errors(auto, exact)
    route = probes["auto"].route
    assert by_type < 0.003 and by_order <= route.kappa_error <= 0.01
    if offset == 0:
        assert errors([probes["auto"](PROMPTS)], [probes["float32"](PROMPTS)]) == (0, 0)
        assert probes["auto"].route.arithmetic == "float32"
    if offset == 3000:
        assert route.arithmetic == "float64" and errors(single, exact)[1] > 0.01


@pytest.mark.parametrize("players", [4, 10])
def test_the_prediction_bounds_simulated_noise_without_being_far_above_it(players):
    rng, words = np.random.default_rng(players), (tuple("abcdefghij"[:players]), ("context",) * players)
    scores = rng.random((200, 2**players))
    noise = 1e-3 * rng.standard_normal(scores.shape)
    found = np.abs(
        Interactions(*words, scores + noise).focality_by_order() - Interactions(*words, scores).focality_by_order()
    )
    ratios = found.max(1) / predicted_error(scores, np.array([[1e-3] * 200, [0] * 200]))
    assert 0.4 < ratios.max() < 1.1


def truncating_product(x, weight):
    """As tensor cores are understood to work: 16 exact products at a time, added with rounding toward zero."""
    total = torch.zeros(len(x), len(weight), dtype=torch.float64)
    for left, right in zip(x.double().split(16, 1), weight.double().split(16, 1), strict=True):
        total = ((total + left @ right.T).view(torch.int64) & -(2**29)).view(torch.float64)
    return total.float()


def error_of_split(width, dtype, device="cpu"):
    """As a share of the most that truncation can add up to: float32's last place, once for every 16 products."""
    torch.manual_seed(0)
    x, weight = torch.randn(16, width), torch.randn(64, width).to(dtype)
    exact = x.double() @ weight.double().T
    found = kernels.split_linear(x.to(device), weight.to(device), None).cpu()
    return float((found - exact).norm() / exact.norm()) / (2**-24 * width / 16)


@pytest.mark.parametrize("width", [4096, 11008])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_split_at_real_widths_on_simulated_tensor_cores(width, dtype, monkeypatch):
    monkeypatch.setattr(kernels, "tensor_core_product", truncating_product)
    assert 0.1 < error_of_split(width, dtype) < 1


@pytest.mark.parametrize(("bits", "chosen"), [(24, "split"), (8, "float32")])
def test_tensor_cores_are_used_only_where_they_prove_accurate(bits, chosen, monkeypatch):
    real = kernels.tensor_core_product
    monkeypatch.setattr(check, "has_tensor_cores", lambda *_: True)
    monkeypatch.setattr(
        kernels,
        "tensor_core_product",
        lambda x, weight: real(x, weight).to(torch.float32 if bits == 24 else torch.bfloat16).float(),
    )
    model = tiny.model("llama").half()
    probe = Probe(model, tiny.tokenizer())
    by_type, by_order = errors(
        probe.compare(PROMPTS, METHODS), Probe(model, tiny.tokenizer(), arithmetic="float64").compare(PROMPTS, METHODS)
    )
    assert probe.route.arithmetic == chosen and by_type < 0.003 and by_order < 0.01


def test_a_run_records_the_arithmetic_of_each_measurement(finished):
    routes = load_run(finished).routes
    assert not routes.pop("training").compiled
    assert {route.arithmetic for route in routes.values()} == {"float32"}
    assert all(0 < route.kappa_error <= 0.01 for route in routes.values())
