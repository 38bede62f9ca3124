"""Where a prompt is cut, which token is explained, and how an answer is decoded and graded."""

import copy
import io
from itertools import chain, repeat
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import reference
from focality import Accuracy, InputError, Method, Probe, Problem
from focality.models.check import CheckedModel
from focality.models.decoding import greedy_answers
from focality.models.tokens import encode_examples, encode_probed
from focality.models.tree_pass import TreePass
from focality.report.csv_text import csv_bytes
from focality.runs.frames import concat, from_parquet, to_parquet
from focality.runs.tables import accuracy_table
from focality.tasks.answers import Continuation, canonical
from focality.tasks.problem import Format
from tests import tiny

FINAL = {"opt": "decoder.final_layer_norm", "opt-350m": "decoder.project_out", "gptj": "ln_f", "gpt2": "ln_f"}
FINAL |= {"neox": "final_layer_norm", "neox-serial": "final_layer_norm", "llama": "norm", "qwen2": "norm"}


@pytest.mark.parametrize(
    ("problem", "taught"),
    [
        (Problem("23+45=", 68), "23+45=68"),
        (Problem(" 2 + 3 = ", 5.0), "2 + 3 = 5"),
        (Problem("Sum of 2, 3:\n", 5), "Sum of 2, 3:\n5"),
        (Problem("2+3<|im_end|>", 5), "2+3<|im_end|>5"),
        (Problem("[INST] 2+3 [/INST]", 5), "[INST] 2+3 [/INST] 5"),
        (Problem("2+3=", " 5"), "2+3= 5"),
        (Problem("2+3=", 5, space=True), "2+3= 5"),
        (Problem("2+3:", 5, space=False), "2+3:5"),
        (Problem("</s>France:", "Paris"), "France: Paris"),
    ],
)
def test_what_stands_between_prompt_and_answer(problem, taught):
    tokenizer = tiny.chat_tokenizer()
    [example] = encode_examples(tokenizer, [problem])
    assert tokenizer.decode(example.prompt + example.answer) == f"</s>{taught}</s>"


@given(
    st.lists(st.sampled_from([" is", " 15", "2", "=", " =", "\n", ":", " plus", "-"]), max_size=5).map("".join),
    st.sampled_from([7, 15, -3, 0.5, "sum", " 12", "é"]),
    st.sampled_from([None, False]),
    st.sampled_from(["opt", "llama"]),
)
def test_the_probe_accuracy_and_training_share_one_cut(ending, answer, space, kind):
    tokenizer, problem = tiny.tokenizer(kind), Problem(f"[[What{ending}|context]]", answer, space=space)
    [probed], [example] = encode_probed(tokenizer, [problem]), encode_examples(tokenizer, [problem])
    taught = example.prompt + example.answer
    assert taught[: len(probed.ids) + 1] == [*probed.ids, probed.target]
    assert not tokenizer.decode(probed.ids[len(example.prompt) :]).strip()
    assert tokenizer.decode(probed.target).strip()
    if kind == "opt":  # the other has no token for some of these signs
        assert tokenizer.decode(example.prompt) == f"</s>{problem.text}"
        assert tokenizer.decode(example.answer[:-1]).strip() == str(answer).strip()


def test_an_answer_that_is_tokenized_apart_gets_no_space():
    tokenizer = tiny.tokenizer("llama")  # it puts a ▁ before any text, and joins "su" and "m"
    [example] = encode_examples(tokenizer, [Problem("The su", "m", space=False)])
    assert (example.prompt, tokenizer.convert_ids_to_tokens(example.answer)) == (
        tokenizer.encode("The su"),
        ["m", "</s>"],
    )


def lens(model, family, game, tokenizer, problem):
    """[subsets, layers, vocabulary], from the stock model. The last layer is its own output."""
    [probed] = reference.encode_prompts(tokenizer, [problem])
    extra = len(game.token_ids) - len(probed.ids)
    rows = reference.all_rows(probed._replace(ids=list(game.token_ids), owners=probed.owners + [-1] * extra), 0)
    with torch.no_grad():
        final = model.base_model.get_submodule(FINAL[family])
        logits = model.get_output_embeddings()(final(reference.features(model, rows, "residual")))
        logits[:, -1] = model(rows).logits[:, -1]
    return logits


@pytest.mark.parametrize("family", tiny.CONFIGS)
def test_answer_log_odds_equals_the_stock_models_lens(family, monkeypatch):
    monkeypatch.setattr(TreePass, "pack_size", 40)
    model, tokenizer = tiny.model(family), tiny.tokenizer("llama")
    cases = {  # the prompts share rows, and differ in what is explained
        Problem("15 plus 2 is", 17): ("1", None),
        Problem("15 plus 7 is", 22, contrast=21): ("2", "1"),
        Problem("15 plus 3 is", 18, contrast=1): ("8", "</s>"),
        Problem("15 plus 2 is", "sum"): ("▁sum", None),
    }
    games = Probe(model, tokenizer, score="answer_log_odds")(list(cases))
    for game, (problem, tokens) in zip(games, cases.items(), strict=True):
        logits = lens(copy.deepcopy(model).double(), family, game, tokenizer, problem)
        target, contrast = (token and tokenizer.convert_tokens_to_ids(token) for token in tokens)
        others = logits[..., contrast] if contrast else logits[..., torch.arange(720) != target].logsumexp(-1)
        odds = logits[..., target] - others
        np.testing.assert_allclose(game.scores, (odds - odds[0]).T, atol=1e-4)
        assert (game.target, game.contrast) == (tokens[0].replace("▁", " "), tokens[1])
    assert [game.sequence[-4:] for game in games] == [" is ", "is 2", "is 1", "2 is"]


def test_layers_where_the_lens_barely_moves_keep_their_precision():
    model, problems = tiny.model("llama"), [Problem("What is 15 plus 7? Answer is", 22)]
    model.model.layers[0].self_attn.o_proj.weight.data *= 1e-5
    ours, exact = (
        Probe(model, tiny.tokenizer("llama"), score="answer_log_odds", arithmetic=arithmetic)(problems)[0]
        for arithmetic in ("auto", "float64")
    )
    np.testing.assert_allclose(ours.focality_by_order(), exact.focality_by_order(), atol=0.01)
    assert (ours.scores[-1] != exact.scores[-1]).any()  # the others stay in float32


def test_a_contrast_reads_a_head_that_has_a_hook():
    model, problems = tiny.model("llama"), [Problem("15 plus 7 is", 22, contrast=9)]
    probe = Probe(model, tiny.tokenizer("llama"), score="answer_log_odds")
    [plain] = probe(problems)
    model.lm_head.register_forward_hook(lambda _, inputs, logits: 3 * logits)
    np.testing.assert_allclose(probe(problems)[0].scores, 3 * plain.scores, atol=1e-4)


def test_a_later_token_makes_the_earlier_ones_fixed_and_a_contrast_moves_only_its_own_score():
    model, tokenizer = tiny.model("llama"), tiny.tokenizer("llama")
    methods = [Method(), Method(answer_token=2), Method(score="answer_log_odds")]
    first, second, lensed = (
        games[0] for games in Probe(model, tokenizer).compare([Problem("5 plus 7 is", 12, contrast=13)], methods)
    )
    assert (first.target, second.token_ids) == (None, lensed.token_ids)
    assert list(second.token_ids) == tokenizer.encode("5 plus 7 is 1") == [*first.token_ids, second.token_ids[-1]]
    [same] = Probe(model, tokenizer)([Problem("5 plus 7 is [[1|fixed]]", 2, space=False)])
    np.testing.assert_allclose(second.scores, same.scores, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "make", "cause"),
    [
        ({"score": "answer_log_odds"}, lambda: "1 plus 1 is", "needs an answer"),
        ({"answer_token": 2}, lambda: Problem("1 plus 1 is", 2), "has no token 2"),
        ({"answer_token": 0}, lambda: "1", "count from 1"),
        ({}, lambda: Problem("1 plus 1 is", 2, contrast="2.0"), "an answer that differs"),
        ({}, lambda: Problem("1 plus 1 is", float("nan")), "a number or text"),
        ({}, lambda: Problem("1 plus 1 is", " "), "a number or text"),
        ({}, lambda: "ASK 1 plus 1", r"ASK is a special token.*\[\[ASK\|fixed\]\]"),
    ],
)
def test_what_cannot_be_explained_is_refused(options, make, cause):
    with pytest.raises(InputError, match=cause):
        Probe(tiny.model(), tiny.chat_tokenizer(), **options)([make()])


def scripted_answer(model, tokenizer, problem, tokens):
    """The continuation, if the model's predictions were these tokens."""
    with mock.patch.object(TreePass, "predictions", lambda *_: torch.tensor([next(tokens)])):
        return greedy_answers(CheckedModel(model), tokenizer, [problem])[0]


def graded(problem, script, then=" is", ends=None):
    """The table's row for a model that writes the script, a character at a time, and then one thing for ever."""
    model, tokenizer = tiny.model("llama"), tiny.chat_tokenizer()
    model.config.max_position_embeddings, model.generation_config.eos_token_id = 700, ends
    pieces = chain(script, repeat(then))
    tokens = (token for piece in pieces for token in tokenizer.encode(piece, add_special_tokens=False))
    continuation = scripted_answer(model, tokenizer, problem, tokens)
    [row] = from_parquet(to_parquet(accuracy_table([problem], [continuation]))).itertuples()
    assert float(Accuracy()([continuation.written], [problem])) == row.correct
    return row


CHATML = "<|im_start|>user\n2 plus 5?<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize(
    ("problem", "script", "then", "prediction", "correct"),
    [
        (Problem("1 is", 7654321), " 76543219", " is", 76543219, False),
        (Problem("1 is", 0.1234567), " 0.1234567", " is", 0.1234567, True),
        (Problem("1 is", 2**53 + 1), f" {2**53}", " is", str(2**53), False),
        (Problem("1 is", 10**40 + 1), f" {10**40 + 1:,}", " is", str(10**40 + 1), True),
        (Problem("1 is", 1), " 1.", "0", np.nan, False),  # it never ends
        (Problem("1 is", 1), " nothing but 1", " is", np.nan, False),
        (Problem("It is", "New York"), " New York.", " is", "New York", True),
        (Problem("It is", "New York"), " New Yorker", " is", "New Yorker", False),
        (Problem("It is", "Par"), " Paré", " is", "Paré", False),
        (Problem("It is", "twenty"), " twenty-one", " is", "twenty-one", False),
        (Problem("It is", "cafe\u0301"), " café-", " is", "café", True),
        (Problem("1 is", 1), " １２", " is", 12, False),
        (Problem(CHATML, 7), "Take 2 and 7", " is", np.nan, False),
        (Problem("It is", "007"), " 7", " is", "7 is", False),
        (Problem("It is", "(A)"), " (A)b", " is", "(A)", True),
        (Problem("It is", "v1"), " v1.5", " is", "v1.5", False),
        (Problem("它是", "北京"), "北京市", " is", "北京", True),
        (Problem("2 plus 5?", 7), "2 + 5 = 7", "</s>", 2, False),
        (Problem(CHATML, 7), "2 + 5 = 7, in 1 step", "</s>", 7, True),
        (Problem("2 plus 5?", 7, format=Format(chat=True, reply="")), "The sum of 2 and 5 is 7.", "</s>", 7, True),
        (Problem("2 plus 5?", 7, format=Format(chat=True)), " 7, not 8", "</s>", 7, True),
        (Problem(CHATML, 7), "2 + 5 = 7", "7", np.nan, False),
    ],
)
def test_grading(problem, script, then, prediction, correct):
    row = graded(problem, script, then)
    np.testing.assert_equal((row.prediction, row.correct), (prediction, correct))


def test_decoding_stops_at_either_end_token():
    end = tiny.chat_tokenizer().convert_tokens_to_ids("<|im_end|>")
    assert graded(Problem(CHATML, 7), ["7", "<|im_end|>", "8"], ends=[0, end]).continuation == "7"


def test_decoding_stops_at_the_end_of_the_context():
    model, tokenizer = tiny.model("gpt2"), tiny.tokenizer()
    one = tokenizer.convert_tokens_to_ids("1")
    assert scripted_answer(model, tokenizer, Problem(" is" * 93, 111), repeat(one)).written in ("11…", "111…")


def test_tables_of_numbers_and_of_text_join_exactly():
    tables = [accuracy_table([Problem("a", answer)], [Continuation("a", " 2.50")]) for answer in (2.5, 2**70, "Paris")]
    assert [table["answer"].dtype.kind for table in tables] == ["f", "O", "O"]
    assert from_parquet(to_parquet(concat(tables)))["answer"].tolist() == ["2.5", str(2**70), "Paris"]
    [row] = accuracy_table([Problem("a", 3, majority="none")], [Continuation("a", " 3")]).itertuples()
    assert (row.answer, row.prediction, row.majority, row.correct) == ("3", "3", "none", True)


@pytest.mark.parametrize("answers", [["0.1234567", "-3"], [str(2**53 + 1), "-3"], [str(2**53), "5"], ["Paris", "-0.5"]])
def test_answers_are_exact_in_csv(answers):
    table = accuracy_table([Problem("a", a) for a in answers], [Continuation("a", f" {a}") for a in answers])
    found = pd.read_csv(io.BytesIO(csv_bytes(table)), dtype=str)
    assert found["answer"].tolist() == list(map(canonical, found["prediction"])) == answers
