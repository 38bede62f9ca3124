"""The fast kernels against torch's own, on any processor, and the code for a GPU on fake CUDA tensors."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode

from benchmarks import cached_prefixes, reference
from benchmarks.generation import generate, ours
from focality import Probe
from focality.models import check, kernels, tree_pass
from focality.models.forward_pass import Quirks
from focality.models.module_state import Mode
from focality.models.parts import Parts
from focality.models.plain_pass import PlainPass
from focality.models.taps import Stream
from focality.models.tree import padded
from focality.models.tree_pass import TreePass
from focality.models.widening import Widened
from tests import tiny
from tests.test_architectures import adapted
from tests.test_probe import PROMPTS, assert_agree, exact
from tests.test_training import assert_trains_like, batch, for_training

TEXTS = [f"What is {a} plus {b}? It is" for a in range(4) for b in range(4)]


@pytest.mark.parametrize("name", ["gpt2", "gptj", "gpt_neox", "opt", "phi", "llama", "gemma2", "diffllama", "lfm2"])
@pytest.mark.parametrize("kernel", ["torch's", "onednn", "packed"])
def test_each_kernel_gives_the_stock_models_scores_answers_and_training(name, kernel, monkeypatch):
    if kernel != "torch's" and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(kernels, "_HAS_WIDE_ONEDNN", kernel != "torch's")
    monkeypatch.setattr(check, "LONG_JOB", 0 if kernel == "packed" else np.inf)
    packed, real = [], kernels.packed
    monkeypatch.setattr(kernels, "packed", lambda weight: packed.append(weight.shape) or real(weight))
    model, tokenizer = adapted(name, torch.bfloat16), tiny.tokenizer()
    stock, probe = copy.deepcopy(model).float(), Probe(model, tokenizer, "residual")
    assert_agree(probe(PROMPTS), exact(model, tokenizer, tap="residual"), 1e-4)
    assert probe.route.path == ("plain" if name == "lfm2" else "tree") and bool(packed) == (kernel == "packed")
    answers = [answer.replace("<s>", "").replace("<pad>", "") for answer in ours(model, tokenizer, TEXTS)]
    assert answers == generate(stock, tokenizer, TEXTS, 16)
    if kernel != "onednn":  # training is always a long job
        assert_trains_like(stock, model, tolerance=2e-3)


def test_a_frozen_weight_that_is_changed_in_training_is_packed_again():
    model = tiny.adapted(tiny.model("llama"), dropout=0)
    forward, some = for_training(model), batch()
    forward.hidden(some.rows)
    with torch.no_grad():
        model.get_base_model().model.layers[1].mlp.up_proj.weight *= 2
    torch.testing.assert_close(forward.hidden(some.rows), for_training(model).hidden(some.rows))


@given(st.integers(1, 5), st.integers(0, 99), st.sampled_from([1.0, 300.0]))
def test_the_loss_and_its_gradient_equal_torchs(rows, seed, scale):
    generator = torch.Generator().manual_seed(seed)
    logits = (scale * torch.randn(rows, 7, generator=generator, dtype=torch.float64)).requires_grad_()
    labels = torch.randint(7, (rows,), generator=generator)
    losses = (
        kernels.SummedCrossEntropy.apply(logits, labels),
        torch.nn.CrossEntropyLoss(reduction="sum")(logits, labels),
    )
    torch.testing.assert_close(*((loss, torch.autograd.grad(3 * loss, logits)) for loss in losses))


@pytest.mark.parametrize("name", ["llama", "gpt_oss", "gpt_neo"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_mixed_precision_keeps_no_second_copy_of_the_weights(name, dtype):
    model, saved = adapted(name, dtype), []
    frozen = [weight for name, weight in model.named_parameters() if weight.ndim > 1 and "lora" not in name]
    shapes = {tuple(sorted(weight.shape[-2:])) for weight in frozen if min(weight.shape[-2:]) > 8}
    places = {weight.untyped_storage().data_ptr() for weight in frozen}
    forward = for_training(model)
    with (
        torch.autocast("cpu", torch.bfloat16),
        torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t),
    ):
        logits = forward.logits(forward.hidden(padded([[5, 6, 7], [5, 8]])))
    logits.float().square().sum().backward()
    held = [tensor.stored if isinstance(tensor, Widened) else tensor for tensor in saved]
    assert held and not [
        tensor.shape
        for tensor in held
        if tuple(sorted(tensor.shape)) in shapes and tensor.untyped_storage().data_ptr() not in places
    ]


@pytest.mark.parametrize("fault", [None, "wrong", "fails"])
def test_compiled_training_is_used_only_if_its_first_gradient_agrees(fault, monkeypatch, capsys):
    def backend(graph, _inputs):
        if fault == "fails":
            raise RuntimeError("no compiler")
        return (lambda *inputs: [1.5 * output for output in graph(*inputs)]) if fault else graph

    torch.compiler.reset()
    monkeypatch.setattr(tree_pass, "COMPILE_OPTIONS", {"backend": backend, "fullgraph": True, "dynamic": False})
    model = adapted("llama")
    module = assert_trains_like(copy.deepcopy(model), model, pieces=2, tolerance=2e-3, compile=True)
    assert module.route.compiled == (not fault)
    assert ("Training is not compiled" in capsys.readouterr().out) == bool(fault)
    # Gradients that stay in place cannot be a CUDA graph's own memory.
    assert fault or all(weight.grad is not None for weight in model.parameters() if weight.requires_grad)


def test_training_goes_on_when_compiling_fails_later(monkeypatch, capsys):
    def backend(*_):
        raise RuntimeError("the disk is full")

    torch.compiler.reset()
    monkeypatch.setattr(tree_pass, "COMPILE_OPTIONS", {"backend": backend, "fullgraph": True, "dynamic": False})
    monkeypatch.setattr("focality.training.module.objection", lambda *_: None)
    model = adapted("llama")
    module = assert_trains_like(copy.deepcopy(model), model, pieces=2, tolerance=2e-3, compile=True)
    assert not module.route.compiled
    assert capsys.readouterr().out.count("Training goes on without compiling") == 1


def test_attention_never_runs_with_cudnn_allowed():
    model, allowed = tiny.model("llama"), []
    model.model.layers[0].self_attn.register_forward_hook(
        lambda *_: allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
    )
    Probe(model, tiny.tokenizer())(PROMPTS)
    forward = for_training(tiny.adapted(model))
    forward.recompute_activations()
    forward.hidden(batch().rows).sum().backward()
    assert set(allowed) == {False} and torch.backends.cuda.cudnn_sdp_enabled()


def _as_on_a_device(tensor, dtype):
    """The product takes a weight on the meta device for an offloaded one."""
    return tensor if tensor is None else Widened(tensor.detach(), dtype) if tensor.ndim > 1 else tensor.to(dtype)


@pytest.mark.parametrize("family", ["opt", "llama"])
@pytest.mark.parametrize("kind", [TreePass, PlainPass])
@pytest.mark.parametrize("arithmetic", ["split", "float32", "float64"])
def test_a_pass_on_another_device_leaves_no_tensor_on_the_cpu(family, kind, arithmetic, monkeypatch):
    """Meta tensors have shapes and dtypes but no values, and refuse to be mixed with the CPU's, as a GPU's do."""
    model = tiny.adapted(tiny.model(family, attn_implementation="eager").half()).to("meta")
    monkeypatch.setattr("focality.models.forward_pass.device_of", lambda _: torch.device("meta"))
    monkeypatch.setattr("focality.models.module_state.widened", _as_on_a_device)
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)  # torch has none for this device
    forward = kind(model, Parts.of(model), Quirks(Stream((), (32,))), Mode(arithmetic))
    forward.blank, found = torch.zeros((), device="meta"), []
    rows = padded([[5, 6, 7], [5, 8], [9]])
    with torch.no_grad():
        forward.read(rows, forward.parts.taps, lambda *taken: found.append(taken[2]), stem=range(40))
        writing = forward.writing(rows, 3)
        writing.extend(np.array([True, False, True]), np.array([3, 4]))
        logits = forward.logits(writing.hidden)
    assert {(each.device.type, each.dtype, each.shape) for each in found} == {("meta", forward.dtype, (3, 32))}
    assert (logits.device.type, logits.dtype, logits.shape) == ("meta", forward.dtype, (2, 720))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_split_asks_cuda_for_float32_products(dtype):
    with FakeTensorMode():
        x, weight = torch.empty(5, 64, device="cuda"), torch.empty(16, 64, device="cuda", dtype=dtype)
        result = kernels.tensor_core_product(x.to(dtype), weight)
    assert (result.device.type, result.dtype, result.shape) == ("cuda", torch.float32, (5, 16))


def test_the_kv_cache_peer_gives_the_same_scores():
    model, tokenizer = tiny.model("llama"), tiny.tokenizer()
    found = cached_prefixes.scores(model, reference.encode_prompts(tokenizer, PROMPTS), 2, batch_size=20)
    assert_agree(Probe(model, tokenizer)(PROMPTS), found)


@pytest.mark.parametrize("name", ["opt", "llama"])
def test_blocks_share_their_compiled_code(name, monkeypatch):
    graphs, aot_eager = [], torch._dynamo.lookup_backend("aot_eager")
    torch.compiler.reset()
    options = {
        "backend": lambda graph, inputs: graphs.append(graph) or aot_eager(graph, inputs),
        "fullgraph": True,
        "dynamic": False,
    }
    monkeypatch.setattr(tree_pass, "COMPILE_OPTIONS", options)
    model = adapted(name, torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = (for_training(model, compiled=flag).hidden(batch().rows) for flag in (True, False))
    found.float().sum().backward()
    assert len(graphs) == 2  # the first block's input needs no gradient
    assert (found - expected).norm() < 0.02 * expected.norm()


def test_packed_weights_are_freed_without_the_garbage_collector(monkeypatch, request):
    monkeypatch.setattr(kernels, "_HAS_WIDE_ONEDNN", True)
    monkeypatch.setattr(check, "LONG_JOB", 0)
    made, real = [], kernels.packed
    monkeypatch.setattr(kernels, "packed", lambda weight: made.append(weakref.ref(new := real(weight))) or new)
    gc.disable()
    request.addfinalizer(gc.enable)
    Probe(tiny.model(), tiny.tokenizer())(PROMPTS)
    assert made and all(each() is None for each in made)
