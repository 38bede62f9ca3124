import unicodedata

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.reference import encode_prompts
from focality import InputError, Problem, Prompt
from focality.models.tokens import FIXED, encode_examples, mask_token
from focality.tasks.answers import Grader, first_number, is_complete
from tests import tiny


@pytest.mark.parametrize(
    ("text", "words", "roles"),
    [
        ("How much is 4 times 2? Answer is", "How much is 4 times 2 Answer is", "cccn*ncc"),
        ("Given two numbers 3 and 8, the SUM is ", "Given two numbers 3 and 8 the SUM is", "cccncnc*c"),
        ("(12+3.5)*1,000=", "12 + 3.5 * 1,000", "n*n*n"),
        ("8÷2−1×.5", "8 ÷ 2 − 1 × .5", "n*n*n*n"),
        ("5-3 or 4x2 or 9 – 1", "5 - 3 or 4 x 2 or 9 – 1", "n*ncn*ncn*n"),
        ("twenty-one, a 3-digit sum – GPT-2's 2nd", "twenty-one a 3-digit sum GPT-2's 2nd", "ccc*cc"),
        ("4 ‐ 2 or 5—3 or 4 ⁄ 2", "4 ‐ 2 or 5 — 3 or 4 ⁄ 2", "n*ncn*ncn*n"),
        ("1'000 m² over ½, 2½ or 4²", "1'000 m² over ½ 2½ or 4 ²", "nc*nncnn"),
        ("[[12]] [[345]] or 1 2345 or 0.5 100", "12 345 or 1 2345 or 0.5 100", "nncnncnn"),
        ("1,2 and 1,2345.", "1 2 and 1 2345", "nncnn"),
        (unicodedata.normalize("NFD", "Combien coûte ça divided by 7"), "Combien coûte ça divided by 7", "ccc*cn"),
        ("3**4 * 2", "3 ** 4 * 2", "n*n*n"),
        ("<s>[INST] What is 6 times 3? [/INST]", "What is 6 times 3", "ccn*n"),
        ("<|im_start|>user\n2+5<|im_end|>\n<|im_start|>assistant\n", "2 + 5", "n*n"),
        ("<|start_header_id|>user<|end_header_id|>\n\nA user<|eot_id|>", "A user", "cc"),
        ("[[<|im_start|>system\nBe brief.|fixed]] 2 [[[SAY] it|fixed]] or [[[3]]]", "2 or [3]", "ncn"),
        ("कितना है ४", "कितना है ४", "ccn"),
    ],
)
def test_words_and_roles(text, words, roles):
    prompt = Prompt.parse(text)
    assert prompt.words == tuple(words.split())
    assert "".join({"context": "c", "operand": "n", "operator": "*"}[role] for role in prompt.roles) == roles


def test_listed_operator_words_are_found_in_a_script_without_spaces():
    prompt = Prompt.parse("苹果加上4个再加3等于 surplus", ["加", "加上", "plus"])
    assert prompt.words == ("苹果", "加上", "4", "个再", "加", "3", "等于", "surplus")
    assert [i for i, role in enumerate(prompt.roles) if role == "operator"] == [1, 4]


def test_a_number_with_a_space_is_one_operand_once_it_is_marked():
    prompt = Prompt.parse("[[1 000]] plus 1 ½")
    assert (prompt.words, prompt.roles) == (("1 000", "plus", "1 ½"), ("operand", "operator", "operand"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no words"),
        (" ?! ", "no words"),
        ("What is 1\u00a0000 plus 2", r"Write \[\[1 000\]\] if so"),
        ("12 345 678", r"else \[\[12\]\] \[\[345\]\] \[\[678\]\]"),
        ("[[a", "not part of"),
        ("[[a|verb?]]", "no name for a role"),
        ("[[a|low]] [[b|order]]", "the name low_order, which is taken"),
        ("[[a|p]] [[b|q]] [[c|r]] [[d|s]] 1", r"5 roles \(operand, p, q, r, s\), and the limit is 4"),
        ("[[2 plus]]", "Name its role"),
    ],
)
def test_bad_prompts(text, cause):
    with pytest.raises(InputError, match=cause):
        Prompt.parse(text)


@given(
    st.text()
    | st.text("[]|ab 12.,+-fixedé\n")
    | st.lists(st.sampled_from(["[[", "]]", "|fixed", " 1", "a"])).map("".join)
)
def test_any_text_gives_ordered_players_or_a_message(text):
    try:
        prompt = Prompt.parse(text)
    except InputError:
        return
    edges = [edge for player in prompt.players for edge in player[:2]]
    assert edges == sorted(edges)
    assert all(word and word == word.strip() for word in prompt.words)


@given(
    st.lists(st.sampled_from(["What", "is", "15", "2.5", "+", "?", "(", "é", "=", "plus"]), max_size=9),
    st.sampled_from(["opt", "llama"]),
)
def test_the_tokens_of_a_player_spell_its_word_and_no_other_token_holds_one(words, kind):
    prompt, tokenizer = Prompt.parse(" ".join(["The", *words])), tiny.tokenizer(kind)
    [(ids, owners, *_)] = encode_prompts(tokenizer, [prompt])
    spelt = {
        owner: tokenizer.decode([i for i, its in zip(ids, owners, strict=True) if its == owner]) for owner in owners
    }
    assert not any(character.isalnum() for character in regex.sub("<.*?>", "", spelt.pop(FIXED)))
    known = [word if kind == "opt" else regex.sub("[é+]", "<unk>", word) for word in prompt.words]
    assert [text.strip() for text in spelt.values()] == known


def test_llamas_lone_space_belongs_to_the_next_word_and_the_last_one_to_none():
    tokenizer = tiny.tokenizer("llama")
    [(ids, owners, *_)] = encode_prompts(tokenizer, [Prompt.parse("What is 15 plus 2? Answer is")])
    pieces = ["<s>", "▁What", "▁is", "▁", "1", "5", "▁plus", "▁", "2", "?", "▁Answer", "▁is", "▁"]
    assert tokenizer.convert_ids_to_tokens(ids) == pieces
    assert owners == [-1, 0, 1, 2, 2, 2, 3, 4, 4, -1, 5, 6, -1]
    [example] = encode_examples(tokenizer, [Problem("What is 15 plus 2? Answer is", 17)])
    assert (example.prompt, tokenizer.convert_ids_to_tokens(example.answer)) == (ids[:-1], ["▁", "1", "7", "</s>"])


def test_opt_has_one_start_token_though_it_is_also_the_mask_and_the_end():
    tokenizer = tiny.tokenizer()
    [(ids, owners, *_)] = encode_prompts(tokenizer, [Prompt.parse("[[What is|fixed]] [[5 plus 2|operand]]? Answer")])
    assert (ids[0], ids.count(2), mask_token(tokenizer, None)) == (2, 1, 2)
    assert owners == [-1, -1, -1, 0, 0, 0, -1, 1]
    assert encode_examples(tokenizer, [Problem("What is", 5)])[0].answer == [tokenizer.convert_tokens_to_ids("Ġ5"), 2]


@pytest.mark.parametrize(
    ("text", "answer", "right"),
    [
        (" 12", 1, False),
        (" 2.5", 2, False),
        (" -3", 3, False),
        (" 8.", 8, True),
        (" 1,000", 1000, True),
        (": 7, 8", 7, True),
        ("", 0, False),
        (" 0.1", 0.1, True),
    ],
)
def test_answers(text, answer, right):
    assert Grader.of(answer).is_correct(text) == right


@given(st.text("0123.,' -a", max_size=8), st.text("0123.,' -a", max_size=4))
def test_a_complete_number_never_changes(text, more):
    if is_complete(text):
        assert first_number(text + more) == first_number(text)
