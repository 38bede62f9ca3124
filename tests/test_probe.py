import copy
import random

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import reference
from benchmarks.reference import encode_prompts
from focality import InputError, Interactions, Method, Probe, Prompt
from focality.models import kernels, tree
from focality.models.tokens import mask_token
from focality.models.tree_pass import TreePass
from focality.probe.method import TAPS
from tests import tiny

PROMPTS = ["What is 15 plus 2? Answer is", "The sum of 3 and 4 is", "What is 15 plus 7? Answer is", "7"]
FAMILIES = pytest.mark.parametrize("family", tiny.CONFIGS)


@pytest.fixture(autouse=True)
def _many_small_packs(monkeypatch):
    monkeypatch.setattr(TreePass, "pack_size", 150)


def exact(model, tokenizer, prompts=PROMPTS, tap="mlp_input", score="cosine", mask=None):
    """Row by row, on a float64 copy of the stock model."""
    model = copy.deepcopy(model).double().eval()
    model = model.merge_and_unload() if hasattr(model, "merge_and_unload") else model
    encoded = encode_prompts(tokenizer, [Prompt.parse(prompt) for prompt in prompts])
    rows = [reference.all_rows(prompt, mask_token(tokenizer, mask)) for prompt in encoded]
    return [reference.score(reference.features(model, part, tap), score) for part in rows]


def assert_agree(games, expected, tolerance=2e-5):
    for game, scores in zip(games, expected, strict=True):
        np.testing.assert_allclose(game.scores, scores, atol=tolerance)
        truth = Interactions(game.words, game.roles, scores)
        np.testing.assert_allclose(game.focality_by_order(), truth.focality_by_order(), atol=0.01)
        np.testing.assert_allclose(game.strengths.by_type(), truth.strengths.by_type(), atol=0.003)


@FAMILIES
@pytest.mark.parametrize("kind", ["opt", "llama"])
def test_every_tap_and_score_equals_the_stock_model_row_by_row(family, kind):
    model, tokenizer = (
        tiny.model(family, attn_implementation="eager" if kind == "llama" else None),
        tiny.tokenizer(kind),
    )
    methods = [Method(tap, score) for tap in TAPS for score in ("cosine", "projection")]
    for method, games in zip(methods, Probe(model, tokenizer).compare(PROMPTS, methods), strict=True):
        assert_agree(games, exact(model, tokenizer, tap=method.tap, score=method.score), 1e-4)


@FAMILIES
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("arithmetic", ["float32", "split"])
def test_half_precision_with_an_adapter_in_train_mode_under_autocast(family, dtype, arithmetic):
    model, tokenizer = tiny.adapted(tiny.model(family)).to(dtype).train(), tiny.tokenizer()
    with torch.autocast("cpu", torch.bfloat16):
        games = Probe(model, tokenizer, arithmetic=arithmetic)(PROMPTS)
    assert_agree(games, exact(model, tokenizer))


@pytest.mark.parametrize("linear", [kernels.widening_linear, kernels.split_linear])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_products_with_16_bit_weights_are_as_accurate_as_float32(linear, dtype, monkeypatch):
    monkeypatch.setattr(kernels, "SLAB", 1)  # several slabs, and a short last one
    torch.manual_seed(0)
    x = torch.randn(7, 64) * torch.tensor([0, 1e-20, 1e-6, 1, 3e4, 1e9, 1e20])[:, None]
    weight = torch.randn(600, 64).to(dtype)
    with torch.no_grad():
        error = (linear(x, weight, None) - x.double() @ weight.double().T).abs().amax(1)
        assert (error <= 1e-6 * x.double().norm(dim=1) * 3).all()
        torch.testing.assert_close(linear(x[:1], weight, weight[:, 0])[0], weight[:, 0].float())


def test_the_probe_leaves_everything_as_it_found_it():
    model = tiny.adapted(tiny.model("opt").to(torch.bfloat16))  # a loaded model is in eval, and LoRA in train

    def state():
        modules = [(m.training, len(m._forward_hooks), "forward" in vars(m)) for m in model.modules()]
        weights = [(w.dtype, w.requires_grad, w.tolist()) for w in model.parameters()]
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        precision = torch.get_float32_matmul_precision(), torch.backends.mkldnn.matmul.fp32_precision
        return (modules, weights, generators, precision, model.config.to_dict(), model.config._attn_implementation)

    torch.set_float32_matmul_precision("medium")
    try:
        before, seen = state(), []
        with model.get_input_embeddings().register_forward_hook(
            lambda *_: seen.append(torch.get_float32_matmul_precision())
        ):
            Probe(model, tiny.tokenizer())(PROMPTS)
        assert state() == before
        assert set(seen) == {"highest"}
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_probe_follows_its_model():
    model, tokenizer = tiny.adapted(tiny.model("llama")), tiny.tokenizer()
    probe = Probe(model, tokenizer)
    assert_agree(probe(PROMPTS), exact(model, tokenizer))
    with model.disable_adapter():
        assert_agree(probe(PROMPTS[::-1]), exact(tiny.model("llama"), tokenizer, PROMPTS[::-1]))


@pytest.mark.parametrize("family", ["opt-350m", "llama"])
@pytest.mark.parametrize("mask", ["mean", "zero"])
def test_embedding_masks(family, mask):
    model, tokenizer = tiny.model(family), tiny.tokenizer()
    games = Probe(model, tokenizer, mask=mask)(PROMPTS[:1])
    [prompt] = encode_prompts(tokenizer, [Prompt.parse(PROMPTS[0])])
    table = model.double().get_input_embeddings().weight
    blank = table[: len(tokenizer)].mean(0) * (mask == "mean")
    inputs = torch.where(reference.kept_tokens(prompt)[..., None], table[prompt.ids], blank)
    assert_agree(games, [reference.score(reference.features(model, inputs))])


def test_a_mask_that_is_also_a_word_of_the_prompt():
    model, tokenizer = tiny.model("gpt2"), tiny.tokenizer()
    games = Probe(model, tokenizer, mask=" is")(PROMPTS[:2])
    assert_agree(games, exact(model, tokenizer, PROMPTS[:2], mask=" is"))
    assert not games[1].scores[:, [0, 64]].any()


@pytest.mark.parametrize("sharpness", [1, 100])  # at 100, the top token's probability rounds to 1
def test_log_odds(sharpness):
    model, tokenizer = tiny.model("llama").double(), tiny.tokenizer()
    model.lm_head.weight.data *= sharpness
    for text, game in zip(PROMPTS, Probe(model, tokenizer, score="log_odds")(PROMPTS), strict=True):
        rows = reference.all_rows(encode_prompts(tokenizer, [Prompt.parse(text)])[0], 2)
        logits = model(rows).logits[:, -1].detach()
        token = logits[-1].argmax()
        odds = logits[:, token] - logits[:, torch.arange(logits.shape[1]) != token].logsumexp(1)
        np.testing.assert_allclose(game.scores, [odds - odds[0]], atol=1e-5 * sharpness)


def test_scores_by_position():
    model, tokenizer = tiny.model("opt"), tiny.tokenizer()
    tokens, scores = Probe(model, tokenizer).by_position(PROMPTS[0], [5, 120])
    rows = reference.all_rows(encode_prompts(tokenizer, [Prompt.parse(PROMPTS[0])])[0], 2)
    assert "".join(tokens) == "</s>" + PROMPTS[0]
    for position in range(len(tokens)):
        expected = reference.score(reference.features(model, rows, position=position))
        np.testing.assert_allclose(scores[..., position], expected[:, [5, 120]].T, atol=1e-5)


@FAMILIES
@pytest.mark.parametrize("tap", TAPS)
def test_the_first_layer_is_called_blind_exactly_when_it_sees_only_the_last_word(family, tap):
    probe = Probe(tiny.model(family), tiny.tokenizer(), tap)
    assert probe.first_layer_is_blind == (np.count_nonzero(probe(PROMPTS[:1])[0].effects[0].round(6)) <= 1)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9), min_size=1, max_size=50), st.booleans())
def test_a_pack_has_each_prefix_once_and_each_node_sees_its_ancestors(rows, rounded):
    pack = tree.Pack.of(tree.padded(rows))
    assert len(pack.tokens) == len({tuple(row[: i + 1]) for row in rows for i in range(len(row))})
    pack = pack.rounded_up(128) if rounded else pack
    assert pack.visible.any(2).all()  # a row of the mask that is all closed would give NaN
    for row, path in zip(rows, pack.paths, strict=True):
        assert pack.tokens[path[: len(row)]].tolist() == row
        for depth, node in enumerate(path[: len(row)]):
            block, slot = divmod(node, tree.BLOCK)
            assert pack.depths[node] == pack.query_depths[block, slot] == depth
            assert sorted(pack.key_depths[block][pack.visible[block, slot]]) == list(range(depth + 1))
            assert sorted(pack.keys[block][pack.visible[block, slot]]) == path[: depth + 1].tolist()


def test_prompts_share_their_nodes():
    probe = Probe(tiny.model(), tiny.tokenizer())
    alone, both, twice = (probe.plan(prompts).nodes for prompts in (PROMPTS[:1], PROMPTS[:3:2], PROMPTS[:1] * 2))
    assert twice == alone < both <= 1.55 * alone
    assert probe([]) == []


@pytest.mark.parametrize(
    ("options", "prompts", "cause"),
    [
        ({}, ["a 1 " * 12], r"needs 13 players.*may have 12. Raise `players` to 13"),
        ({}, ["a" + "?!" * 60], "too long"),
        ({}, "1 plus 1", "a list of prompts"),
        ({}, ["[[Wh]]at is"], "spans both 'Wh' and 'at'"),
        ({"tap": "mlp"}, [], "Unknown tap"),
        ({"score": "dot"}, [], "Unknown score"),
        ({"mask": "two words"}, [], "Name one token"),
        ({"mask": 9999}, [], "not among"),
    ],
)
def test_bad_input(options, prompts, cause):
    with pytest.raises(InputError, match=cause):
        Probe(tiny.model(), tiny.tokenizer(), **options)(prompts)


def test_unsupported_tokenizers_and_adapters():
    with pytest.raises(InputError, match="offsets"):
        Probe(tiny.model(), hf.ByT5Tokenizer())
    tuned = peft.get_peft_model(tiny.model(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(InputError, match="prompt tuning"):
        Probe(tuned, tiny.tokenizer())
