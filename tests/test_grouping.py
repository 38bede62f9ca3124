"""Long prompts as exact games of few players."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from focality import InputError, Probe, Problem, load_task
from focality.tasks.problem import Format
from focality.tasks.sampling import Selection, passed_over_notices, seeded_sample
from tests import tiny
from tests.test_analyze_command import analyze

STORY = (
    "Ann's hens lay 16 eggs a day. She eats three at breakfast, and sells the rest at the farmers' market for $2.50 "
    "each. How much does she make in 3 weeks?"
)
PIECES = ["Tom", "has", "red", "pens", "7", "1,200", "plus", "×", ".", ",", "?", "\n", "<s>", "8-page"]
PIECES += ["[[a box]]", "[[sells|operator]]", "[[so|fixed]]"]


def words(text, players=None, **format):
    return Problem(text, format=Format(players=players, **format)).prompt.words


@pytest.mark.parametrize(
    ("players", "expected"),
    [
        (None, "Ann's hens lay | 16 | eggs a day | She eats three at breakfast | and sells the rest at the farmers' "
               "market for | 2.50 | each | How much does she make in | 3 | weeks"),
        (9, "Ann's hens lay | 16 | eggs a day | She eats three at breakfast | and sells the rest at the farmers' "
            "market for … each | 2.50 | How much does she make in | 3 | weeks"),
        (6, "Ann's hens lay … eggs a day | 16 | She eats three at breakfast, and sells the rest at the farmers' "
            "market for … each | 2.50 | How much does she make in … weeks | 3"),
    ],
)  # fmt: skip
def test_a_word_problem(players, expected):
    assert " | ".join(words(STORY, players)) == expected


def test_a_prompt_within_the_limit_keeps_its_words_unless_a_smaller_game_is_asked_for():
    assert len(words("a " * 19 + "7")) == len(words("a " * 19 + "7", 20)) == 20
    assert words("a " * 20 + "7") == ("a" + " a" * 19, "7")
    assert words("How much is 4 times 2? Answer is", 7) == ("How much is", "4", "times", "2", "Answer is")
    assert words("take the [[12|context]] off", 3, digits=True) == ("take the … off", "1", "2")


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=60), st.integers(1, 20))
def test_grouping_only_joins_unmarked_context_words(pieces, most):
    problem = Problem("So " + " ".join(pieces).replace("7 1,200", "7, 1,200"), format=Format(players=most))
    single = problem.by_word
    alone = [p for p, word in zip(single.players, single.words, strict=True) if word not in ("So", *PIECES[:4])]
    if len(alone) + 1 > most:
        assert f"needs {len(alone) + 1} players" in problem.obstacle
        return
    players = problem.prompt.players
    assert problem.obstacle is None and len(players) <= most and set(alone) <= set(players)
    assert sorted(part for player in players for part in player.parts) == list(single.players)
    if problem.is_grouped and len(players) < most:  # then nothing was merged
        assert not any(sign in word for word in problem.prompt.words if word != "1,200" for sign in "….,?")


@pytest.mark.parametrize("kind", ["opt", "llama"])
def test_a_grouped_game_is_the_game_of_words_with_each_phrase_masked_as_one(kind):
    text = "The sum of 3 and 4, less 2, [[is|fixed]] what? It is"
    probe = Probe(tiny.model(kind), tiny.tokenizer(kind), players=6)
    [game] = probe([text])
    assert game.words == ("The … of … and … less … what", "sum", "3", "4", "2", "It is")
    player_of_word = np.array([0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 5])
    [by_word] = Probe(probe.model, probe.tokenizer)([text])
    subsets = (np.arange(64)[:, None] >> player_of_word & 1) @ (1 << np.arange(11))
    np.testing.assert_allclose(game.scores, by_word.scores[:, subsets], atol=1e-5)


@pytest.mark.parametrize("players", [0, 21, 2.5, "8", True])
def test_a_bad_number_of_players(players):
    with pytest.raises(InputError, match="from 1 to 20"):
        Format(players=players)


def test_the_rows_of_a_table_that_its_format_cannot_group_are_named(tmp_path):
    (tmp_path / "t.csv").write_text("prompt,answer\nadd 1 2 3 4,10\nadd up 1 and 2,3\n")
    selection = Selection(task=load_task(tmp_path / "t.csv"), held_out=2, probe_prompts=2)
    assert passed_over_notices(*selection.problems()) == []
    answered, probed = selection.problems(Format(players=3))
    [notice] = passed_over_notices(answered, probed)
    assert [p.prompt.words for p in probed] == [("add up … and", "1", "2")] and "'add 1 2 3 4' needs 5" in notice


def test_a_sample_follows_from_the_texts_and_the_seed():
    problems = [Problem(f"{i} plus 1") for i in range(200)]
    small, large = (seeded_sample(problems, count, 3) for count in (10, 50))
    assert len(small) == 10 and set(small) < set(large) and small != seeded_sample(problems, 10, 4)
    assert seeded_sample(problems[::-1], 10, 3) == small[::-1] and seeded_sample(problems, 999, 0) == problems
    assert 70 < np.mean([problems.index(problem) for problem in large]) < 130


def test_a_sample_of_a_file_of_long_prompts(opt, tmp_path):
    texts = [f"{'The sum is what, ' * 5}{i} plus 2? It is" for i in range(1, 8)] + ["1, " * 21]
    pd.DataFrame({"question": texts, "answer": range(8)}).to_csv(tmp_path / "a.csv", index=False)
    problems = seeded_sample([Problem(text.strip(), i) for i, text in enumerate(texts)], 3, 1)
    assert problems[-1].obstacle
    options = "--prompts", tmp_path / "a.csv", "--sample", 3, "--seed", 1, "--players", 9
    output, tables = analyze(tmp_path / "out", opt, *options)
    assert "too many numbers, operator words or marks to be grouped, so they get only their accuracy: line 9" in output
    assert tables["accuracy"]["prompt"].tolist() == [problem.text for problem in problems]

    games = Probe(tiny.model(), tiny.tokenizer())([replace(p, format=Format(players=9)) for p in problems[:2]])
    assert tables["sequences"]["grouping"].tolist() == [" | ".join(game.words) for game in games]
    assert "2 of 2 prompts are grouped" in (tmp_path / "out" / "report.html").read_text()
    found = tables["by_layer"].query("group == 'operand'")["value"]
    assert found.tolist() == pytest.approx(np.mean([g.focality_by_type()["operand"] for g in games], 0), abs=1e-4)
