"""Scores of chosen coalitions, the game for shapiq, and the estimates from them."""

from itertools import combinations

import numpy as np
import pytest
import shapiq
import torch

from benchmarks import reference
from focality import InputError, Interactions, Probe, Problem
from focality.games.estimates import CoalitionSample
from focality.games.size_trend import SizeTrend
from focality.games.transforms import mobius, subset_sums
from focality.models.tokens import encode_probed
from focality.models.tree_pass import TreePass
from focality.report.word_figures import word_notes
from focality.runs.readings import Reading
from focality.stats.word_values import WordStudy
from tests import tiny
from tests.test_analyze_command import analyze

SHORT = "What is 4 times 2? It is"
LONG = " ".join(f"sum of {i % 9 + 1} and" for i in range(17)) + " is"  # 69 words, more than an int64 has bits


def coalitions(rows, words, seed=0):
    return np.random.default_rng(seed).random((rows, words)) < 0.6


@pytest.mark.parametrize("prefix", ["", "The sum is 1, " * 7], ids=["alone", "behind a stem"])
@pytest.mark.parametrize("rows", [5, 150])
def test_any_number_of_words_against_plain_batches(prefix, rows):
    model, tokenizer = tiny.model(), tiny.tokenizer()
    text = f"[[{prefix}|fixed]] {LONG[-150:].partition(' ')[2]}" if prefix else LONG
    probe = Probe(model, tokenizer)
    kept = coalitions(len(probe.words(text)), rows).T  # stored column by column, as SPEX gives them
    kept[0], kept[-1], kept[1] = False, True, kept[2]
    [encoded] = encode_probed(tokenizer, [Problem(text)], by_word=True)
    owners = np.array(encoded.owners)
    batch = torch.tensor(np.where((owners < 0) | kept[:, owners], encoded.ids, 2))
    np.testing.assert_allclose(probe.values(text, kept), reference.score(reference.features(model, batch)), atol=1e-5)
    assert probe.route.path == "tree"


@pytest.mark.parametrize(
    "options", [{"score": "log_odds"}, {"score": "answer_log_odds"}, {"score": "projection", "mask": "mean"}]
)
def test_coalitions_have_the_scores_of_the_whole_game(options):
    probe, problem = Probe(tiny.model("llama"), tiny.tokenizer("llama"), **options), Problem(SHORT, 8)
    kept = coalitions(20, 7)
    expected = probe([problem])[0].scores[:, kept @ (1 << np.arange(7))]
    np.testing.assert_allclose(probe.values(problem, kept), expected, atol=1e-4)
    assert probe.values(problem, kept[:0]).shape == (len(expected), 0)


@pytest.mark.parametrize(
    ("kept", "cause"),
    [([True] * 7, r"\[rows, 7\], not \[7\]"), ([[1] * 6], "has 7 words"), ([[0, 1, 2, 3, 4, 5, 6]], "True for each")],
)
def test_bad_coalitions(kept, cause):
    with pytest.raises(InputError, match=cause):
        Probe(tiny.model(), tiny.tokenizer()).values(SHORT, kept)


def test_shapiq_drives_the_game_and_a_second_layer_runs_nothing(monkeypatch):
    probe = Probe(tiny.model(), tiny.tokenizer())
    [exact] = probe([SHORT])
    for layer in 3, 1:
        game = probe.game(SHORT, layer)
        found = shapiq.KernelSHAP(game.n_players).approximate(2**7, game)
        assert [found[(i,)] for i in range(7)] == pytest.approx(exact.shapley_values()[layer - 1], abs=1e-4)
        monkeypatch.setattr(TreePass, "run", None)
    assert game(("4", "is₍₂₎")) == pytest.approx(exact.scores[0, 0b1000100], abs=1e-5)
    with pytest.raises(InputError, match="no layer 4"):
        probe.game(SHORT, 4)


@pytest.mark.parametrize("change", ["weight", "hook", "token"])
def test_no_score_outlives_a_change_of_the_model(change):
    model, shift = tiny.model(), torch.zeros(32)
    block = model.model.decoder.layers[1]
    if change == "hook":
        block.fc2.register_forward_hook(lambda _, args, output: output + shift.to(output))
    probe, kept = Probe(model, tiny.tokenizer()), coalitions(6, 7)
    probe.game("The sum of 1 and 1")
    game = probe.game(SHORT)
    before = game(kept[:3])
    only_here = model.get_input_embeddings().weight.data[probe.tokenizer.encode(SHORT)[3]]
    {"weight": block.fc2.bias.data, "hook": shift, "token": only_here}[change][0] += 0.5
    with pytest.raises(InputError, match="model has changed"):
        game(kept)
    after = probe.game(SHORT)(kept[:3])
    assert after == pytest.approx(probe.values(SHORT, kept[:3])[-1], abs=1e-6) and after != pytest.approx(before)


def study_of(game, budget, seed=0):
    n = len(game.words)
    sample = CoalitionSample(n, budget, seed)
    assert len(sample.kept) <= budget
    estimates = sample.estimates(game.scores[0, sample.kept @ (1 << np.arange(n))])
    return WordStudy("", "", "", Reading("", "", ""), game.words, game.roles, 1, 1, estimates, "")


def game_of(effects):
    n = len(effects).bit_length() - 1
    return Interactions(tuple(map(str, range(n))), ("context",) * n, subset_sums(effects)[None])


def exact_pairs(game):
    return game.shapley_interaction_index(2)[0, [1 << i | 1 << j for i, j in combinations(range(len(game.words)), 2)]]


def test_the_indices_of_a_trend_with_size_are_those_of_its_whole_game():
    rng = np.random.default_rng(0)
    trend = SizeTrend(rng.normal(size=8), rng.normal(size=(7, 8)))
    game = game_of(mobius(trend(CoalitionSample(7, 128).kept)))
    np.testing.assert_allclose(trend.shapley_values(), game.shapley_values()[0])
    np.testing.assert_allclose(trend.pair_values(), exact_pairs(game))


def test_at_16_words_the_standard_errors_are_the_size_of_the_true_errors():
    rng, effects = np.random.default_rng(0), np.zeros(2**16)
    for size in rng.integers(1, 6, 60):
        effects[(1 << rng.choice(16, size, replace=False)).sum()] = rng.normal(0, 0.1)
    game = game_of(effects)
    game.scores[0, 1:] += 0.8  # as a cosine jumps
    studies = [study_of(game, 1000, seed) for seed in range(4)]
    for name, exact in ("shapley", game.shapley_values()[0]), ("pair", exact_pairs(game)):
        errors = np.array([getattr(study.estimates, f"{name}_values") - exact for study in studies])
        stated = np.array([getattr(study.estimates, f"{name}_errors") for study in studies])
        assert 0.8 < np.linalg.norm(errors) / np.linalg.norm(stated) < 1.25 and errors.std() < exact.std() / 2
    tables, exact = [study.words() for study in studies], game.shapley_values()[0]
    assert np.mean([(table["low"] < exact) & (exact < table["high"]) for table in tables]) > 0.85
    assert tables[0]["value"].sum() == pytest.approx(game.scores[0, -1])


def test_noise_has_no_fit_and_a_planted_pair_is_found():
    game = game_of(np.zeros(2**16))
    game.scores[0, 1:] = np.random.default_rng(0).normal(0, 0.01, 2**16 - 1)
    assert study_of(game, 1000).estimates.fit < 0.05
    game.scores[0, np.arange(2**16) & 0b100100 == 0b100100] += 1
    study = study_of(game, 1000)
    first, second = study.pairs().iloc[0], study.pairs().iloc[1]
    assert study.estimates.fit > 0.9 and (first["first"], first["second"], first["clear"]) == ("2", "5", True)
    assert first["value"] == pytest.approx(1, abs=0.05) and abs(second["value"]) < 0.1


@pytest.mark.parametrize("budget", [300, 1024])
def test_rounding_noise_is_not_clear_and_has_no_fit(budget):
    game = game_of(np.zeros(2**10))
    game.scores[0, 1:] = np.random.default_rng(0).normal(0, 1e-7, 2**10 - 1)
    study = study_of(game, budget)
    assert not study.pairs()["clear"].any() and "R²" not in " ".join(word_notes(study))


@pytest.mark.parametrize("n", [1, 2, 5])
def test_a_budget_for_all_coalitions_is_exact(n):
    game = game_of(np.append(0, np.random.default_rng(n).normal(size=2**n - 1)))
    study = study_of(game, 300)
    assert study.words()["value"].tolist() == pytest.approx(game.shapley_values()[0].tolist())
    assert study.pairs().sort_index()["value"].tolist() == pytest.approx(exact_pairs(game) if n > 1 else [])


@pytest.mark.parametrize(
    ("words", "budget", "cause"), [(60, 321, "from 322"), (200, 20_000, "to 10050"), (201, 5000, "at most 200 words")]
)
def test_the_limits_of_estimates(words, budget, cause):
    with pytest.raises(InputError, match=cause):
        CoalitionSample(words, budget)


def test_a_long_prompt_is_explained_by_word_and_by_rule(opt, llama, tmp_path):
    text = "The <img alt> sum of these two numbers, which are 3 and 4, is not what it is for the other two, "
    text += "so what is it?"
    options = "--prompt", text, "--budget", 300, "--players", 6, "--layer", 2, "--tolerance", 0.01
    output, tables = analyze(tmp_path, opt, llama, *options)
    assert "Focality is not estimated" in output and "26 words are grouped into 6 players" in output

    probe, sample = Probe(tiny.model(), tiny.tokenizer(), players=6), CoalitionSample(26, 300)
    expected = sample.estimates(probe.values(text, sample.kept)[1])
    words, rules = (tables[name].groupby("target", sort=False) for name in ("words", "rules"))
    own_words, own_rules = (next(iter(groups))[1] for groups in (words, rules))
    assert own_words["value"].tolist() == pytest.approx(expected.shapley_values, abs=1e-5)
    assert own_words["standard_error"].tolist() == pytest.approx(expected.shapley_errors, abs=1e-5)
    solved = probe([text])[0].and_or(2, 0.01).rules()
    assert own_rules["effect"].tolist() == pytest.approx([rule.effect for rule in solved], abs=1e-4)
    assert own_rules["rule"][0] in output

    ours, theirs = (set(zip(rows["kind"], rows["subset"], strict=True)) for _, rows in rules)
    assert tables["rule_overlap"]["value"].tolist()[:2] == pytest.approx(
        [1, len(ours & theirs) / len(ours | theirs)], 1e-4
    )
    by_order = tables["rules_by_order"].set_index(["target", "kind", "order"])["value"]
    assert (
        tables["rules"]
        .assign(size=lambda t: t["effect"].abs())
        .groupby(["target", "kind", "order"])["size"]
        .sum()
        .sub(by_order)
        .dropna()
        < 1e-4
    ).all()
    page = (tmp_path / "report.html").read_text()
    assert all(
        f'data-name="{name}"' in page for name in ("word-shapley", "word-pairs", "rule-overlap", "rules-by-order")
    )
    assert "<img alt>" not in page
