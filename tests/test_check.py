"""The check of the tree against the model's own forward pass, and the plain batches that it falls back on."""

import copy

import accelerate
import numpy as np
import pytest
import torch

from benchmarks import reference
from benchmarks.architectures import tiny_config, tiny_model
from benchmarks.generation import ours
from focality import InputError, Method, Probe, load_run
from focality.models import tree, tree_attention
from focality.models.check import TOLERANCE
from focality.models.forward_pass import ForwardPass
from focality.models.tap_names import TAPS
from tests import commands, tiny
from tests.test_architectures import adapted
from tests.test_measure import STEM
from tests.test_probe import PROMPTS, assert_agree, exact

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
DIRECTION = torch.linspace(-0.1, 0.1, 32)  # in float32, also when a few rows run in float64


@pytest.fixture(autouse=True)
def _many_small_batches(monkeypatch):
    monkeypatch.setattr(ForwardPass, "pack_size", 150)


def assert_probed(model, stock, path, prompts=PROMPTS):
    """`stock` has the same behaviour in float32."""
    probe, tokenizer = Probe(model, tiny.tokenizer()), tiny.tokenizer()
    *by_tap, odds = probe.compare(prompts, [*map(Method, TAPS), Method(score="log_odds")])
    assert probe.route.path == path
    for i, prompt in enumerate(reference.encode_prompts(tokenizer, prompts)):
        rows = reference.all_rows(prompt, 2)
        for tap, games in zip(TAPS, by_tap, strict=True):
            np.testing.assert_allclose(
                games[i].scores, reference.score(reference.features(stock, rows, tap)), atol=1e-4
            )
        probabilities = stock(rows).logits[:, -1].detach().double().softmax(1)
        expected = probabilities[:, probabilities[-1].argmax()].logit()
        np.testing.assert_allclose(odds[i].scores[0], expected - expected[0], atol=1e-4)
    return probe.route


def _siblings_see_each_other(monkeypatch):
    real = tree._attention
    monkeypatch.setattr(tree, "_attention", lambda *given: (real(*given)[0], np.tril(real(*given)[1] | True)))


def _ignoring(option):
    def change(monkeypatch):
        real = tree_attention.TreeAttention.attend
        monkeypatch.setattr(tree_attention.TreeAttention, "attend", lambda *a, **k: real(*a, **k | {option: None}))

    return change


def _no_window(monkeypatch):
    real = tree_attention.TreeAttention.mask
    monkeypatch.setattr(tree_attention.TreeAttention, "mask", lambda self, _, dtype: real(self, lambda *_: True, dtype))


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("qwen3", _siblings_see_each_other),
        ("gemma2", _ignoring("softcap")),
        ("gpt_oss", _ignoring("s_aux")),
        ("mistral", _no_window),
    ],
)
def test_a_broken_tree_is_caught_and_the_numbers_stay_right(name, fault, monkeypatch, capsys):
    model, tokenizer = adapted(name), tiny.tokenizer()
    fault(monkeypatch)
    probe = Probe(model, tokenizer)
    assert_agree(probe(PROMPTS), exact(model, tokenizer), 1e-4)
    assert probe.route.path == "plain" and probe.route.difference > 1e-3
    [line] = capsys.readouterr().out.splitlines()
    assert "times as long, since a prefix tree differs" in line and "first in the tap mlp_input of layer 1" in line
    probe(PROMPTS)
    assert not capsys.readouterr().out


def test_rounding_alone_does_not_cost_a_model_the_tree(monkeypatch):
    monkeypatch.setitem(TOLERANCE, "float32", 1e-12)
    probe = Probe(adapted("gemma2", torch.bfloat16), tiny.tokenizer())
    probe(PROMPTS)
    assert probe.route.path == "tree" and probe.route.difference > 1e-12


def _zero_last(_module, _args, output):
    output[:, -1] = 0


def _zero_in_short_rows(_module, _args, output):
    return output * (output.shape[1] > 2)


@DTYPES
@pytest.mark.parametrize(
    ("where", "hook", "path"),
    [
        ("model.layers.1.mlp", _zero_last, "plain"),
        ("model.layers.2", _zero_last, "plain"),
        ("model.layers.0.mlp", _zero_in_short_rows, "plain"),
        ("model.norm", lambda _, __, output: output + output.shape[1] // 99, "tree"),
        ("model.layers.2", lambda _, __, output: output + torch.linspace(0, 1, 32), "tree"),
        ("model.layers.1", lambda _, __, x: x - (x @ DIRECTION)[..., None], "tree"),
        ("lm_head", lambda _, __, logits: logits + torch.linspace(0, 1, 720), "tree"),
    ],
)
def test_hooks_mean_what_they_mean_on_plain_rows(where, hook, path, dtype):
    model = tiny.model("llama").to(dtype)
    model.get_submodule(where).register_forward_hook(hook)
    assert_probed(model, copy.deepcopy(model).float(), path)


def test_plain_batches_behind_fixed_text_with_embedding_masks_and_in_answers():
    model, tokenizer = tiny.model("llama"), tiny.tokenizer()
    prompts, texts = (
        [STEM + "2 plus 7 is", STEM + "7"],
        ["What is 2 plus 7? It is", "3 and 4 is", "What is 1 plus 7? It is"],
    )

    def results():
        probe = Probe(model, tokenizer, mask="mean")
        scores = [game.scores for game in probe(prompts)]
        return [*scores, probe.by_position(prompts[0], [3])[1]], ours(model, tokenizer, texts), probe.route.path

    on_the_tree = results()
    norm = model.model.norm
    norm.forward = lambda x: type(norm).forward(norm, x)
    in_plain_batches = results()
    for ours_, theirs in zip(in_plain_batches[0], on_the_tree[0], strict=True):
        np.testing.assert_allclose(ours_, theirs, atol=1e-4)
    assert in_plain_batches[1:] == (on_the_tree[1], "plain") and on_the_tree[2] == "tree"


@DTYPES
def test_a_replaced_forward_is_used(dtype):
    model = tiny.model("llama").to(dtype)
    stock = copy.deepcopy(model).float()
    for mlp in (each.model.layers[1].mlp for each in (model, stock)):
        mlp.forward = lambda x, mlp=mlp: mlp.down_proj(mlp.up_proj(x))
    assert "model.layers.1.mlp has a replaced forward" in assert_probed(model, stock, "plain").reason


@DTYPES
@pytest.mark.parametrize("where", ["cpu", "disk"])
def test_an_offloaded_model_runs_and_stays_as_it_was(dtype, where, tmp_path):
    model = tiny.model("llama").to(dtype)
    stock = copy.deepcopy(model).float()
    before = model(torch.tensor([[5, 6]])).logits
    if where == "cpu":
        accelerate.cpu_offload(model, torch.device("cpu"))
    else:
        accelerate.disk_offload(model, tmp_path, torch.device("cpu"))
    assert "offloaded" in assert_probed(model, stock, "plain").reason
    assert {(weight.device.type, weight.dtype) for weight in model.parameters()} == {("meta", dtype)}
    assert torch.equal(model(torch.tensor([[5, 6]])).logits, before)


@pytest.mark.parametrize("path", ["", "model", "model.layers.1", "model.layers.1.mlp", "lm_head"])
def test_compiled_modules(path):
    model = tiny.model("llama")
    stock, compiled = copy.deepcopy(model), torch.compile(model.get_submodule(path), backend="eager")
    if path:
        model.set_submodule(path, compiled)
    assert_probed(model if path else compiled, stock, "tree")


def test_a_model_that_rounds_its_activations_is_refused():
    model, kept = tiny.model("llama"), []
    model.model.layers[0].register_forward_hook(lambda _, __, output: kept.append(output.half()))
    assert len(Probe(model, tiny.tokenizer())(PROMPTS)) == len(PROMPTS)
    mlp = model.model.layers[1].mlp
    mlp.forward = torch.autocast("cpu", torch.bfloat16)(mlp.forward)
    with pytest.raises(InputError, match=r"rounds its activations to torch\.bfloat16"):
        Probe(model, tiny.tokenizer())(PROMPTS)


def test_tokens_beyond_the_embeddings():
    model, tokenizer = tiny.model("llama"), copy.deepcopy(tiny.tokenizer())
    tokenizer.add_tokens([f"<extra {i}>" for i in range(730 - len(tokenizer))])
    [game] = Probe(model, tokenizer, mask="mean")(PROMPTS[:1])
    table = model.get_input_embeddings().weight
    [prompt] = reference.encode_prompts(tokenizer, PROMPTS[:1])
    inputs = torch.where(reference.kept_tokens(prompt)[..., None], table[prompt.ids], table.mean(0))
    assert_agree([game], [reference.score(reference.features(model, inputs))])
    with pytest.raises(InputError, match="token 725, and the model has only 720"):
        Probe(model, tokenizer, mask=725)(PROMPTS)


def test_a_run_records_its_routes(finished, tmp_path):
    routes = load_run(finished).routes
    assert {"step 0", "training"} < set(routes) and len(routes) == 1 + load_run(finished).accuracy["step"].nunique()
    assert all(route.path == "tree" and route.difference < 3e-5 for route in routes.values())

    mamba = tmp_path / "mamba"
    adapted("mamba").unload().save_pretrained(mamba)
    tiny.tokenizer().save_pretrained(mamba)
    output = commands.train(mamba, tmp_path / "run", "curriculum=one").succeeds()
    assert [output.count(f"{work} runs in plain batches") for work in ("Accuracy", "The probe", "Training")] == [
        1,
        1,
        1,
    ]
    run = load_run(tmp_path / "run")
    assert run.about.method.tap == "residual" and {route.path for route in run.routes.values()} == {"plain"}
    assert "already finished" in commands.train(mamba, tmp_path / "run", "curriculum=one", "requeue=true").succeeds()
    commands.run(
        "analyze", mamba, "--templates=add_5", "--count=1", "--sensitivity", "--out", tmp_path / "out"
    ).succeeds()
    assert '"plain"' in (tmp_path / "out" / "routes.csv").read_text()


def _add_at(index):
    def hook(_module, _args, output):
        if output.shape[1] > 3:
            output[index] += torch.linspace(0, 1, 32)

    return hook


@pytest.mark.parametrize(
    "hook",
    [
        *(_add_at(index) for index in (np.s_[:, 0], np.s_[:, 2], np.s_[:, 1:], np.s_[0, -1], np.s_[0, 2], np.s_[0])),
        lambda _, __, output: output + output.mean(),
        lambda _, __, output: (2 * output.squeeze(0).T).T[None],
    ],
)
@pytest.mark.parametrize("prompt", ["3 plus 4 is", STEM + "3 plus 4 is"], ids=["alone", "behind fixed text"])
def test_a_hook_means_what_it_means_on_each_row_by_itself(hook, prompt):
    model, tokenizer = tiny.model("llama"), tiny.tokenizer()
    model.model.layers[0].mlp.register_forward_hook(hook)
    [encoded] = reference.encode_prompts(tokenizer, [prompt])
    [expected] = reference.row_by_row(model, [encoded], 2, batch_size=1)
    np.testing.assert_allclose(Probe(model, tokenizer)([prompt])[0].scores, expected, atol=1e-4)


def test_a_hook_that_the_lens_cannot_follow_leaves_the_features():
    model, tokenizer = tiny.model("llama"), tiny.tokenizer()
    model.model.norm.register_forward_hook(_add_at(np.s_[:, -1]))
    assert_agree(Probe(model, tokenizer)(PROMPTS), exact(model, tokenizer))
    with pytest.raises(InputError, match="hooks only features can be scored"):
        Probe(model, tokenizer, score="log_odds")(PROMPTS)


def test_rotary_positions_that_depend_on_the_longest_row():
    config = tiny_config("phi3")
    factors = {"short_factor": [1.0] * 4, "long_factor": [3.0] * 4, "original_max_position_embeddings": 8}
    config.rope_parameters |= {"rope_type": "longrope", **factors}
    config.original_max_position_embeddings = 8
    model, tokenizer = tiny_model(config), tiny.tokenizer()
    assert_agree(Probe(model, tokenizer)(PROMPTS), exact(model, tokenizer))


def test_a_model_that_accelerate_has_prepared_for_mixed_precision():
    prepared = accelerate.Accelerator(mixed_precision="bf16", cpu=True).prepare(tiny.model("llama"))
    accelerate.state.AcceleratorState._reset_state(True)
    assert_probed(prepared, tiny.model("llama"), "tree")


@pytest.mark.parametrize("name", ["rwkv", "mixtral"])
def test_a_model_as_training_leaves_it_is_not_changed(name):
    model = tiny_model(tiny_config(name)).train()
    model.config.output_router_logits = True
    before = copy.deepcopy(model.state_dict())
    assert len(Probe(model, tiny.tokenizer(), score="log_odds")(PROMPTS)) == len(PROMPTS)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_the_model_that_learns_is_found_beside_a_frozen_one():
    frozen, learning = tiny.model(seed=1).requires_grad_(False), tiny.model()
    holder = torch.nn.ModuleList([frozen, learning, learning.model])
    assert_agree(Probe(holder, tiny.tokenizer())(PROMPTS), exact(learning, tiny.tokenizer()))
    frozen.requires_grad_(True)
    with pytest.raises(InputError, match="several Hugging Face models"):
        Probe(holder, tiny.tokenizer())
