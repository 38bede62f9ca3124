"""Real weights, which are downloaded, against figures from an independent float64 implementation."""

from functools import cache

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.reference import encode_prompts
from focality import Probe, Problem, Prompt, held_out, load_model, load_task
from focality.models.tokens import Cut, encode_examples, encode_probed
from focality.probe.patch_pairs import Pair, find_pairs
from tests import tiny

GPT2, SMOL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"
# At a middle layer: I of all words, R of the four types, and κ of the lowest and the highest order.
KNOWN = [
    (GPT2, "How much is 4 times 2? Answer is", 3, [-0.0278, 0.7346, 0.5707, 1.2272, 1.5437, 3.2666, 0.7746]),
    (GPT2, "The sum of 15 and 127 is", 3, [0.8141, 0.991, 0.6548, 1.2707, 0.5601, 0.6856, 2.2646]),
    (GPT2, "Given two numbers 3 and 8, the sum of them is", 3, [-0.1701, 0.8419, 0.8651, 1.251, 0.856, 1.6709, 2.4108]),
    (GPT2, "Sum 3 and 4 and multiply by 2. The answer is", 3, [-0.4541, 1.0326, 1.2636, 0.948, 1.0742, 1.1038, 4.7517]),
    (SMOL, "How much is 4 times 2? Answer is", 20, [0.0324, 1.0723, 0.9643, 0.9735, 0.8983, 1.2964, 0.1594]),
    (SMOL, "The sum of 15 and 127 is", 20, [0.0955, 1.3295, 0.5536, 0.787, 1.0968, 1.7041, 0.6451]),
]


@cache
def probe(name):
    return Probe(AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name))


@pytest.mark.parametrize(("name", "prompt", "layer", "expected"), KNOWN)
def test_known_figures(name, prompt, layer, expected):
    [game] = probe(name)([prompt])
    by_type = [values[layer - 1] for values in game.focality_by_type().values()]
    found = [game.at(layer)[-1], *by_type, *game.focality_by_order()[layer - 1, [0, -1]]]
    assert found == pytest.approx(expected, abs=0.001)


def test_which_word_owns_each_token():
    prompt = Prompt.parse("The sum of 15 and 127 is")
    owners = [encode_prompts(probe(name).tokenizer, [prompt])[0].owners for name in (GPT2, SMOL)]
    assert owners == [[0, 1, 2, 3, 4, 5, 6], [0, 1, 2, 3, 3, 3, 4, 5, 5, 5, 5, 6, -1]]


@pytest.mark.parametrize(
    ("name", "problem", "read", "target"),
    [
        (SMOL, Problem("8+3=", 11), "8+3=", "1"),
        (SMOL, Problem("8+3="), "8+3=", None),
        (SMOL, Problem("8 + 3 =", 11), "8 + 3 = ", "1"),
        (SMOL, Problem("8+3=", " 11"), "8+3= ", "1"),
        (SMOL, Problem("3 - 8 =", -5), "3 - 8 =", " -"),
        (SMOL, Problem("8 + 3 =", 11, contrast=-5), "8 + 3 =", " "),
        (SMOL, Problem("8 + 3 =", 11, contrast=12), "8 + 3 = 1", "1"),
        (SMOL, Problem("The capital of France is", "Paris"), "The capital of France is", " Paris"),
        (SMOL, Problem("The capital of France is"), "The capital of France is", None),
        (GPT2, Problem("3-8=", -5), "3-8=", "-"),  # joined, `=-` would be one token
        (GPT2, Problem("3-8=", 5, contrast=-5), "3-8=", "5"),
        (GPT2, Problem("Sum of 3 and 8:\n", 11), "Sum of 3 and 8:\n", "11"),
    ],
)
def test_where_real_tokenizers_are_cut(name, problem, read, target):
    tokenizer = probe(name).tokenizer
    [probed] = encode_probed(tokenizer, [problem], Cut(at_contrast=True))
    assert probed.ids == tokenizer.encode(read)
    assert target == (None if probed.target is None else tokenizer.decode(probed.target))
    [example] = encode_examples(tokenizer, [problem])
    assert example.prompt == tokenizer.encode(problem.text)
    assert (example.prompt + example.answer)[: len(probed.ids)] == probed.ids


def test_a_fact_is_explained_by_its_own_token():
    prompt = "The [[capital|relation]] of [[France|subject]] is"
    model, tokenizer = probe(SMOL).model, probe(SMOL).tokenizer
    [game] = Probe(model, tokenizer, score="answer_log_odds")([Problem(prompt, "Paris")])
    assert (game.target, game.shapley_values()[-1, 3]) == (" Paris", pytest.approx(2.69, abs=0.01))
    [game] = Probe(model, tokenizer, score="log_odds")([prompt])
    assert game.target == tokenizer.decode(model(torch.tensor([game.token_ids])).logits[0, -1].argmax()) == " the"


def test_a_named_tokenizer_keeps_its_own_class(tmp_path):
    tiny.model("qwen2").save_pretrained(tmp_path)
    assert load_model(tmp_path, tokenizer=GPT2)[1].tokenize("5 plus 23") == ["5", "Ġplus", "Ġ23"]


# At a late layer, the answer effects: prior, operand, operator, operand_operator, total and joint.
KNOWN_EFFECTS = [
    (GPT2, "The sum of 8 and 7 is", 5, [0.011, 0.0013, -0.0051, -0.0, 0.0071, 0.0002]),
    (GPT2, "The difference between 9 and 1 is", 5, [0.0255, -0.0037, -0.0164, 0.0014, 0.0068, -0.0008]),
    (GPT2, "The product of 3 and 8 is", 5, [0.0056, -0.0001, 0.0085, -0.0008, 0.0132, -0.0004]),
    (GPT2, "The ratio of 3 and 3 is", 5, [0.288, -0.0109, 0.0382, 0.0012, 0.3166, 0.0024]),
    (SMOL, "The sum of 8 and 7 is", 27, [0.5062, 0.0309, 0.0287, 0.2556, 0.8214, 0.0283]),
    (SMOL, "The difference between 9 and 1 is", 27, [0.0461, 0.1641, -0.0393, -0.1649, 0.006, -0.0856]),
    (SMOL, "The product of 3 and 8 is", 27, [0.1336, 0.0573, -0.0782, 0.1591, 0.2719, 0.108]),
    (SMOL, "The ratio of 3 and 3 is", 27, [0.5062, -0.4068, 0.0996, -0.1922, 0.0067, -0.2281]),
]


@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_known_answer_effects(name):
    cases = [case[1:] for case in KNOWN_EFFECTS if case[0] == name]
    by_text = {
        p.text: p
        for template in ("add_5", "sub_5", "mul_5", "div_5")
        for p in held_out(load_task("one"), 23, [template])
    }
    found = np.stack(list(probe(name).answer_effects([by_text[prompt] for prompt, _, _ in cases]).values()), -1)
    for effects, (_, layer, expected) in zip(found, cases, strict=True):
        assert effects[layer - 1] == pytest.approx(expected, abs=0.001)


def test_a_minus_sign_that_joins_the_space_has_no_answer_effects():
    problems = held_out(load_task("one", allow_negative=True, held_out_operands=[1, 3]), 6, ["sub_5"])
    totals = probe(SMOL).answer_effects(problems)["total"][:, -1]
    assert np.isnan(totals).tolist() == [problem.answer < 0 for problem in problems]


def test_a_donor_for_patching_lines_up_token_by_token():
    """A further digit could make up for the space that a negative answer lacks."""
    problems = held_out(load_task("one", allow_negative=True, held_out_operands=[1, 20]), 30, ["sub_2"])
    pairs = [pair for pair in find_pairs(probe(SMOL).tokenizer, problems) if isinstance(pair, Pair)]
    assert len(pairs) > 30 and all(pair.own.ids[-3:] == pair.other.ids[-3:] for pair in pairs)
