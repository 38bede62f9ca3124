"""Patching and the taps of components, against plain hooks on the stock model."""

import numpy as np
import pytest
import torch
import transformers as hf

from benchmarks import plain_hooks, reference
from focality import InputError, Probe, Problem, held_out, load_task
from focality.models.tree_pass import TreePass
from focality.probe import patch_tables
from focality.probe.patch_pairs import Pair, find_pairs
from focality.probe.patch_sites import SITES
from focality.runs.frames import concat, from_parquet, to_parquet
from focality.stats import patch_maps
from focality.tasks.problem import as_problems
from tests import tiny

PROBLEMS = held_out(load_task("one"), 1, ["*_2", "add_5"])
TAPS = [*SITES, "head_1", "head_4"]


def assert_equals_plain_hooks(probe, model, problems, sites=TAPS):
    found = probe.patch(problems, sites)
    planned = find_pairs(probe.tokenizer, as_problems(problems, probe.format))
    pairs = [pair for pair, reason in zip(planned, found.pairs["left_out"].isna(), strict=True) if reason]
    expected = plain_hooks.by_word(pairs, plain_hooks.shares(model, pairs, sites))
    assert len(pairs) > 2 and np.abs(expected).max() > 0.5
    np.testing.assert_allclose(found.patches["value"], expected, atol=3e-4)
    return found


def sharp(family):
    """With logits that are far enough apart for most pairs to be kept."""
    model = tiny.model(family)
    model.get_output_embeddings().weight.data *= 10
    return model


@pytest.mark.parametrize("family", tiny.CONFIGS)
def test_patching_equals_plain_hooks(family):
    model = sharp(family)
    assert_equals_plain_hooks(Probe(model, tiny.tokenizer("llama" if family == "llama" else "opt")), model, PROBLEMS)


def test_with_an_adapter_behind_a_long_prefix_and_in_small_packs(monkeypatch):
    monkeypatch.setattr(TreePass, "pack_size", 40)
    model = sharp("llama")
    probe = Probe(tiny.adapted(model).eval(), tiny.tokenizer(), prefix="What is the sum of them? " * 6)
    assert_equals_plain_hooks(probe, model, PROBLEMS)


def test_a_users_hook_acts_as_on_plain_rows():
    model = sharp("llama")
    model.model.layers[1].mlp.register_forward_hook(lambda *io: io[2][:, -1].mul_(3) is None or None)
    probe = Probe(model, tiny.tokenizer(), prefix="What is the sum of them? " * 6)
    assert_equals_plain_hooks(probe, model, PROBLEMS)
    assert probe.route.path == "plain"


def test_lower_layers_are_shared_unless_that_would_be_wrong(monkeypatch):
    real, late = TreePass.patched, []
    monkeypatch.setattr(TreePass, "patched", lambda *args: late.append(args[3].earlier is not None) or real(*args))
    model = sharp("llama")
    Probe(model, tiny.tokenizer()).patch(PROBLEMS, ["residual"])
    assert late == [True, True, False]

    class Remembering(type(model.model.layers[0])):
        """The last block also reads what the first gave."""

        given = None

        def forward(self, hidden, **options):
            extra = Remembering.given if self.self_attn.layer_idx == 2 else 0
            output = super().forward(hidden + extra, **options)
            if self.self_attn.layer_idx == 0:
                Remembering.given = output
            return output

    for block in model.model.layers:
        block.__class__ = Remembering
    probe = Probe(model, tiny.tokenizer())
    late.clear()
    assert_equals_plain_hooks(probe, model, PROBLEMS, ["mlp_output"])
    assert probe.route.path == "tree" and late == [True, False, False, False]


def test_a_donor_differs_in_one_factor_and_the_last_block_gives_all_of_it():
    found = Probe(sharp("opt"), tiny.tokenizer()).patch(held_out(load_task("one"), 3, ["*_2"]))
    for prompt, factor, donor in found.pairs.dropna(subset="donor")[["prompt", "factor", "donor"]].to_numpy():
        differing = [i for i, (x, y) in enumerate(zip(prompt.split(), donor.split(), strict=True)) if x != y]
        assert differing == [{"a": 2, "operation": 3, "b": 4}[factor]]
    assert ((found.pairs["gap"].abs() >= 1) == found.pairs["left_out"].isna()).all()
    assert set(found.patches["text"]) >= {"What", "a", "b", "plus", "?", "last token"}
    table = patch_maps.by_place(found.patches).query("site == 'residual' and layer == 3")
    assert set(table["place"]) == {"a", "b", "operator", "other words", "last token"}
    np.testing.assert_allclose(table["value"], table["place"] == "last token", atol=1e-4)


def test_operands_are_named_by_their_slots():
    task = load_task(
        "symbols", templates=[{"name": "t", "formula": "b - a", "text": "2 ways: [[{b} cats]] less {a} is"}]
    )
    pair = next(pair for pair in find_pairs(tiny.tokenizer(), held_out(task, 3)) if isinstance(pair, Pair))
    assert [(word.text, word.place) for word in pair.words if word.place in "ab"] == [("b", "b"), ("a", "a")]


def test_a_model_that_tells_no_pair_apart_gives_an_empty_map(monkeypatch):
    monkeypatch.setattr(patch_tables, "LEAST_GAP", 1000)
    found = Probe(tiny.model("opt"), tiny.tokenizer()).patch(PROBLEMS)
    assert found.patches.empty and found.pairs["left_out"].notna().all() and patch_maps.by_word(found.patches).empty


@pytest.mark.parametrize("family", ["opt", "gpt2", "neox", "llama"])
@pytest.mark.parametrize("tap", TAPS[1:])
def test_interactions_at_a_component(family, tap):
    model, tokenizer, prompt = tiny.model(family), tiny.tokenizer(), "What is 3 plus 4"
    probe = Probe(model, tokenizer, tap)
    rows = reference.all_rows(reference.encode_prompts(tokenizer, [prompt])[0], 2)
    with torch.no_grad():
        features = torch.stack([each[:, -1] for each in plain_hooks.activations(model, rows, [tap]).values()], 1)
    np.testing.assert_allclose(probe([prompt])[0].scores, reference.score(features), atol=2e-5)
    assert probe.first_layer_is_blind == ((family, tap) == ("neox", "mlp_output"))


def test_a_component_is_read_before_the_stream_is_added_to_it():
    """BLOOM's sublayers add it themselves."""
    torch.manual_seed(0)
    model = hf.BloomForCausalLM(hf.BloomConfig(vocab_size=720, hidden_size=32, n_layer=2, n_head=4)).eval()
    for weight in model.transformer.h[1].mlp.dense_4h_to_h.parameters():
        weight.data.zero_()
    [game] = Probe(model, tiny.tokenizer(), "mlp_output")(["3 plus 4 is"])
    assert game.scores[0].any() and not game.scores[1].any()


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda probe: probe.patch([Problem("3 plus 4 is", 7)]), "no template"),
        (lambda probe: probe.patch(PROBLEMS, ["head_5"]), "head_1 to head_4"),
        (lambda probe: probe.patch(PROBLEMS, ["mlp_input"]), "Unknown site"),
        (lambda probe: probe.patch([]), "no prompts"),
        (lambda probe: Probe(probe.model, probe.tokenizer, "head_0"), "Unknown tap"),
    ],
)
def test_bad_input(act, message):
    with pytest.raises(InputError, match=message):
        act(Probe(tiny.model("opt"), tiny.tokenizer()))


def test_a_patching_that_leaves_nothing_out_can_be_stored_and_joined_to_one_that_does(monkeypatch):
    probe, problems, found = Probe(sharp("llama"), tiny.tokenizer()), held_out("one", 1, ["add_2"]), []
    for least in 0, np.inf:
        monkeypatch.setattr(patch_tables, "LEAST_GAP", least)
        found.append(probe.patch(problems, ["residual"]))
    kept, weak = found
    tables = [from_parquet(to_parquet(each.pairs)) for each in (weak, kept, kept.minus(kept))]
    assert concat(tables)["left_out"].isna().tolist() == [False] * 3 + [True] * 6
