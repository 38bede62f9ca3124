import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import linprog

from focality import InputError, Interactions
from focality.games import and_or_newton, and_or_program
from focality.games.and_or import MAX_PLAYERS, TOLERANCE, AndOr, Rule
from focality.games.transforms import and_or_scores, and_or_worth, orders


def interactions(*layers):
    n = len(layers[0]).bit_length() - 1
    return Interactions(tuple(f"w{i}" for i in range(n)), ("context",) * n, np.array(layers))


def solve(v, tolerance=TOLERANCE):
    return interactions(v).and_or(tolerance=tolerance)


def effects(result):
    return np.stack([result.and_effects, result.or_effects])


def definition(size):
    """[T, S] for AND beside [T, S] for OR: 1 where the effect of S counts in T."""
    t, s = np.ogrid[:size, :size]
    return np.hstack([(s & t == s) & (s > 0), s & t > 0]).astype(float)


def planted(n, rules):
    values = np.zeros((2, 1 << n))
    for kind, subset, effect in rules:
        values[int(kind == "OR"), subset] = effect
    return definition(1 << n) @ values.ravel(), values


def game(kind, n, seed=0):
    rng = np.random.default_rng([seed, n])
    noise = rng.normal(size=1 << n)
    rules = [(rng.choice(["AND", "OR"]), rng.integers(1, 1 << n), rng.normal()) for _ in range(5)]
    return {
        "dense": noise,
        "sparse": planted(n, rules)[0] + 0.02 * noise,
        "ties": rng.integers(3, size=1 << n).astype(float),
        "symmetric": noise[orders(n)],
        "many scales": noise * 10.0 ** rng.integers(-9, 1, size=1 << n),
        "saturating": np.tanh(orders(n)) + 0.03 * noise,  # as a cosine is
    }[kind]


KINDS = ["dense", "sparse", "ties", "symmetric", "many scales", "saturating"]


def highs_minimum(v, tolerance, costs=None, largest_l1=None):
    """The program as it is defined, on another solver. Variables are the effects' positive and negative parts."""
    matrix = definition(len(v))
    matrix[:, len(v) + np.flatnonzero(orders(len(v).bit_length() - 1) == 1)] = 0
    matrix = np.hstack([matrix, -matrix])
    gains, allowance, ones = v - v[0], tolerance * abs(v[-1] - v[0]), np.ones(matrix.shape[1])
    rows, limits = [matrix, -matrix], [allowance + gains, allowance - gains]
    if costs is None:
        return linprog(ones, np.vstack(rows), np.hstack(limits)).fun
    return linprog(np.hstack([costs, -costs]), np.vstack([*rows, ones]), np.hstack([*limits, largest_l1])).fun


def assert_reproduces(result, v):
    errors = v[0] + definition(len(v)) @ effects(result).ravel() - v
    assert np.abs(errors).max() <= result.tolerance * abs(v[-1] - v[0]) + 1e-13 * np.abs(v).max()


def test_the_fast_transforms_are_the_definition():
    values = np.random.default_rng(0).normal(size=(2, 32))
    assert np.allclose(and_or_scores(values), values[0, 0] + definition(32) @ values.ravel())
    assert np.allclose(and_or_worth(values[0]).ravel()[1:], (values[0] @ definition(32))[1:])


@pytest.mark.parametrize("tolerance", [0, 1e-9, TOLERANCE, 0.5])
@pytest.mark.parametrize("kind", KINDS)
def test_it_is_the_least_l2_among_the_least_l1(kind, tolerance):
    for n in (2, 3, 5):
        v = game(kind, n)
        result = solve(v, tolerance)
        assert_reproduces(result, v)
        assert not effects(result)[:, 0].any() and not result.or_effects[orders(n) == 1].any()

        x, optimum = effects(result).ravel(), highs_minimum(v, tolerance)
        assert optimum - 1e-6 <= np.abs(x).sum() <= (1 + result.gap) * optimum + 1e-6
        assert 0 <= result.gap < 1e-5
        # A point of a convex set is the nearest to 0 if no other point of it has a smaller product with it.
        assert highs_minimum(v, tolerance, x, optimum + 1e-7) >= (1 - 1e-6) * (x @ x) - 1e-6


@pytest.mark.parametrize("n", range(2, 8))
def test_a_game_of_parity(n):
    v = orders(n) % 2.0
    assert np.abs(effects(solve(v))).sum() == pytest.approx(highs_minimum(v, TOLERANCE), 1e-5)


@pytest.mark.parametrize("kind", ["dense", "sparse", "saturating"])
def test_adding_rows_as_needed_changes_nothing(kind, monkeypatch):
    v = game(kind, 8)
    monkeypatch.setattr(and_or_program, "_FEW_ROWS", 8)
    result = solve(v)
    assert_reproduces(result, v)
    monkeypatch.setattr(and_or_program, "_FEW_ROWS", 256)
    assert np.allclose(effects(result), effects(solve(v)), rtol=0, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_renumbering_the_words_renumbers_the_effects(kind, seed):
    n, tolerance = [(6, 0), (7, TOLERANCE), (8, TOLERANCE)][seed]
    v, order = game(kind, n, seed), np.random.default_rng(seed).permutation(n)
    renumbered = sum((np.arange(1 << n) >> i & 1) << order[i] for i in range(n))
    expected = effects(solve(v, tolerance))[:, renumbered]
    assert np.allclose(effects(solve(v[renumbered], tolerance)), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("factor", [1e-200, 1e-6, -1, 1e3, 1e200])
def test_scale_and_offset_do_not_matter(factor):
    v = game("saturating", 5)
    result = solve(factor * (v + 3))
    assert_reproduces(result, factor * (v + 3))
    assert np.allclose(effects(result) / factor, effects(solve(v)), rtol=0, atol=1e-7)


def test_a_planted_game_is_recovered():
    rules = [("OR", 0b00111000, 2), ("AND", 0b00000111, -1.5), ("AND", 0b01000000, 1), ("OR", 0b11010001, -0.5)]
    v, values = planted(8, rules)
    result = solve(v + 7, 0)
    assert np.allclose(effects(result), values, rtol=0, atol=1e-8)
    assert result.rules() == [Rule(kind, subset, pytest.approx(effect)) for kind, subset, effect in rules]
    assert np.allclose(result.scores(), v)


def test_the_examples_in_the_docs():
    either = np.array([0, 1, 1, 1.0])
    assert solve(either, 0).rules() == [Rule("OR", 3, pytest.approx(1))]
    assert solve(either).rules() == [Rule("OR", 3, pytest.approx(0.96))]
    # Any AND effect t from 0 to 1, with an OR effect of t and 1 - t for each word, has the same L1 norm.
    assert np.allclose(effects(solve(np.array([0, 1, 1, 2.0]), 0)), [[0, 0.5, 0.5, 0.5], [0, 0, 0, 0.5]])


def test_alike_words_get_alike_effects():
    for values in effects(solve(game("symmetric", 6))):
        assert all(np.ptp(values[orders(6) == size]) < 1e-7 for size in range(7))


def test_a_dummy_word_is_in_no_exact_effect():
    v = game("dense", 4)
    with_dummy = effects(solve(np.tile(v, 2), 0))
    assert np.allclose(with_dummy[:, 16:], 0, atol=1e-7)
    assert np.allclose(with_dummy[:, :16], effects(solve(v, 0)), atol=1e-7)


def test_one_player():
    assert solve(np.array([1, 3])).rules() == [Rule("AND", 1, pytest.approx(1.92))]


@pytest.mark.parametrize(("v", "tolerance"), [([2.0], 0), ([2.0] * 8, 0), ([2.0] * 8, TOLERANCE), ([0, 1, 1, 1.0], 1)])
def test_a_game_that_needs_no_effects(v, tolerance):
    result = solve(np.array(v), tolerance)
    assert not effects(result).any() and result.gap == 0 and result.rules() == []


def test_no_error_is_allowed_where_the_whole_prompt_scores_as_the_empty_one():
    v = game("dense", 6)
    v[-1] = v[0]
    assert np.allclose(solve(v).scores(), v - v[0], rtol=0, atol=1e-12)


def test_rules_are_salient_and_ties_keep_their_order():
    result = AndOr(np.array([0, 0.05, 0.5 - 1e-9, -0.5]), np.array([0, 0, 0, 0.5 + 1e-9]), 0, 0)
    assert [rule[:2] for rule in result.rules()] == [("AND", 2), ("AND", 3), ("OR", 3), ("AND", 1)]
    result.or_effects[3] = -1
    assert [rule[:2] for rule in result.rules()] == [("OR", 3), ("AND", 2), ("AND", 3)]


def test_any_prices_give_a_true_bound():
    v = game("dense", 3)
    optimum = highs_minimum(v, TOLERANCE)
    for prices in np.random.default_rng(0).normal(size=(200, 8)) + v - v[0]:
        assert and_or_program.lower_bound(v - v[0], TOLERANCE * abs(v[-1] - v[0]), prices) <= optimum + 1e-9


def spoil_the_solver(monkeypatch, error):
    def solve_badly(program, solve_well=and_or_program._solve):
        solution = solve_well(program)
        if program.quadratic:
            solution.effects[0, 1] += error
        return solution

    monkeypatch.setattr(and_or_program, "_solve", solve_badly)


@pytest.mark.parametrize("tolerance", [0, TOLERANCE])
def test_a_small_error_of_the_solver_is_repaired(monkeypatch, tolerance):
    spoil_the_solver(monkeypatch, 1e-4)
    v = game("dense", 5)
    assert_reproduces(solve(v, tolerance), v)


def test_a_result_that_is_not_certified_is_refused(monkeypatch):
    spoil_the_solver(monkeypatch, 1)
    with pytest.raises(ArithmeticError, match="could not be certified within 1%"):
        solve(game("saturating", 5))


def test_a_solver_that_does_not_converge_says_so(monkeypatch):
    monkeypatch.setattr(and_or_newton, "_MAX_STEPS", 2)
    with pytest.raises(ArithmeticError, match="did not converge"):
        solve(game("dense", 4))


def test_each_layer_and_tolerance_is_solved_once():
    x = interactions(game("dense", 3), game("sparse", 3))
    assert x.and_or() is x.and_or(2, TOLERANCE)
    assert x.and_or(tolerance=0).tolerance == 0
    assert_reproduces(x.and_or(1), x.scores[0])
    with pytest.raises(ValueError, match="read-only"):
        x.and_or().and_effects[1] = 0
    for layer in (0, 3):
        with pytest.raises(InputError, match="no layer"):
            x.and_or(layer)


@pytest.mark.parametrize("tolerance", [-0.1, np.nan, np.inf, "0.04", None])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(InputError, match="tolerance must be"):
        solve(game("dense", 2), tolerance)


@pytest.mark.parametrize("score", [np.nan, np.inf])
def test_scores_that_are_not_finite_are_refused(score):
    with pytest.raises(InputError, match="finite scores"):
        solve(np.array([0, score, 1, 2]))


def test_too_many_players_are_refused_with_the_way_out():
    with pytest.raises(InputError, match=r"has 13.*players=12.*--players 12.*\[\[phrases\]\]"):
        solve(np.zeros(2 << MAX_PLAYERS))


def test_the_solver_is_imported_only_when_it_is_used():
    code = "import sys, focality.games.interactions; sys.exit('focality.games.and_or_program' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
