from itertools import combinations

import numpy as np
import pytest
import shapiq
from hypothesis import given
from hypothesis import strategies as st

from focality import InputError, Interactions
from focality.games.focality import in_band, shuffled_roles
from focality.games.interactions import members
from focality.games.roles import TYPES
from focality.games.transforms import mobius, sums_within

ROLES = ("context", "operand", "operator")


@st.composite
def games(draw, least=1):
    """Scores with v(∅) = 0."""
    scores = np.random.default_rng(draw(st.integers(0, 999))).normal(size=1 << draw(st.integers(least, 6)))
    return scores - scores[0]


def players(v):
    return len(v).bit_length() - 1


def subsets(of):
    return [s for s in range(of + 1) if s & of == s]


def interactions(v, roles=None):
    n = players(v)
    return Interactions(tuple("abcdef"[:n]), tuple(roles or ["context"] * n), v[None])


@given(games())
def test_the_definition(v):
    expected = [sum((-1) ** (s.bit_count() - t.bit_count()) * v[t] for t in subsets(s)) for s in range(len(v))]
    assert mobius(v) == pytest.approx(expected)


@given(games())
def test_theorem_1_and_efficiency(v):
    effects = mobius(v)
    assert [effects[subsets(t)].sum() for t in range(len(v))] == pytest.approx(v)
    assert effects.sum() == pytest.approx(v[-1])


@given(games(), st.floats(-3, 3))
def test_linearity(v, factor):
    w = np.cos(7 * v)
    assert mobius(v + factor * w) == pytest.approx(mobius(v) + factor * mobius(w), abs=1e-9)


@given(games(), st.floats(-3, 3))
def test_dummy(v, own):
    with_dummy = mobius(np.append(v, v + own))[len(v) :]
    assert with_dummy == pytest.approx([own] + [0] * (len(v) - 1), abs=1e-9)


@given(games(least=2))
def test_symmetry(v):
    v[2::4] = v[1::4]  # players 0 and 1 now cooperate alike
    assert mobius(v)[1::4] == pytest.approx(mobius(v)[2::4])


@given(games(), st.randoms(use_true_random=False))
def test_anonymity(v, random):
    order = random.sample(range(players(v)), players(v))
    moved = [sum(1 << order[i] for i in members(s)) for s in range(len(v))]
    permuted = np.empty_like(v)
    permuted[moved] = v
    assert mobius(permuted)[moved] == pytest.approx(mobius(v))


@given(games(least=2))
def test_recursion(v):
    assert mobius(v)[1::2] == pytest.approx(mobius(v[1::2]) - mobius(v[::2]))


@given(st.integers(0, 63), st.floats(-3, 3))
def test_interaction_distribution(target, size):
    sets = np.arange(64)
    assert mobius(size * (sets & target == target)) == pytest.approx(size * (sets == target))


def type_of(subset, roles):
    present = {roles[i] for i in members(subset)}
    return "_".join(role for role in ("operand", "operator") if role in present) or "context_free"


def slow_by_type(strength, roles):
    groups = [[strength[s] for s in range(len(strength)) if type_of(s, roles) == kind] for kind in TYPES]
    if "context" not in roles:
        groups[-1] = []  # only ∅
    return [np.mean(group) / strength.mean() if group else np.nan for group in groups]


@given(games(), st.data())
def test_focality_and_its_controls_follow_their_definitions(v, data):
    n = players(v)
    roles = tuple(data.draw(st.lists(st.sampled_from(ROLES), min_size=n, max_size=n)))
    game, strength, order = (
        interactions(v, roles),
        np.abs(mobius(v)),
        np.array([s.bit_count() for s in range(len(v))]),
    )
    assert [r[0] for r in game.focality_by_type().values()] == pytest.approx(slow_by_type(strength, roles), nan_ok=True)
    by_order = np.array([strength[order == m].mean() for m in range(n + 1)])
    assert game.focality_by_order()[0] == pytest.approx(by_order[1:] / strength.mean())
    for k, shuffled in enumerate(shuffled_roles(roles)[:3]):
        assert sorted(shuffled) == sorted(roles)
        expected = slow_by_type(strength, shuffled)
        assert game.strengths.shuffled()[0, :, k] == pytest.approx(expected, nan_ok=True, abs=1e-9)
    for kind, matched in zip(TYPES, game.strengths.matched()[0], strict=True):
        if sets := [s for s in range(1, len(v)) if type_of(s, roles) == kind]:
            assert matched == pytest.approx(strength[sets].sum() / by_order[order[sets]].sum())


@given(games(), st.data())
def test_mean_strength_by_type_and_order_follows_its_definition(v, data):
    roles = data.draw(st.tuples(*[st.sampled_from(ROLES)] * players(v)))
    game = interactions(v, roles)
    for (kind, order), found in np.ndenumerate(game.strengths.by_type_and_order()[0]):
        sets = [s for s in range(len(v)) if type_of(s, roles) == TYPES[kind] and s.bit_count() == order]
        assert found == pytest.approx(np.abs(game.effects[0, sets]).mean() if sets else np.nan, nan_ok=True)


@pytest.mark.parametrize("n", [1, 8, 11])
def test_sums_within_a_few_sets(n):
    rng = np.random.default_rng(n)
    values, sets = rng.random((3, 1 << n)), np.append(rng.integers(1 << n, size=9), [0, (1 << n) - 1])
    np.testing.assert_allclose(sums_within(values, sets).T, [values[:, subsets(s)].sum(1) for s in sets.tolist()])


def test_a_game_without_interactions_has_no_focality():
    game = interactions(np.zeros(8), ROLES)
    assert np.isnan(game.focality_by_order()).all()
    assert np.isnan(list(game.focality_by_type().values())).all()


def test_bands_of_layers():
    assert [in_band(24, band).nonzero()[0][[0, -1]].tolist() for band in ("early", "middle", "late")] == [
        [0, 7],
        [8, 15],
        [16, 23],
    ]


@pytest.mark.parametrize(
    ("index", "order"), [("Moebius", 6), ("SV", 1), ("SII", 2), ("SII", 4), ("STII", 1), ("STII", 3)]
)
def test_indices_equal_shapiqs(index, order):
    v = np.append(0, np.random.default_rng(1).normal(size=63))
    exact = shapiq.ExactComputer(n_players=6, game=lambda coalitions: v[coalitions @ (1 << np.arange(6))])(index, order)
    ours = interactions(v).to_shapiq(index=index, order=order)
    sets = [s for size in range(1, order + 1) for s in combinations(range(6), size)]
    assert [ours[s] for s in sets] == pytest.approx([exact[s] for s in sets])
    assert (ours.index, ours.max_order) == (exact.index, order)
    if index == "SV":
        assert interactions(v).shapley_values()[0] == pytest.approx([exact[s] for s in sets])


def test_shapiq_can_plot_ours():
    game = interactions(np.arange(16.0) ** 2)
    axes = shapiq.bar_plot(
        [game.to_shapiq(index="STII")], feature_names=list(game.labels), abbreviate=False, show=False
    )
    assert "d" in [label.get_text() for label in axes.get_yticklabels()]


def test_top_sets_tell_repeated_words_apart():
    game = Interactions(("is", "4", "is"), ("context", "operand", "context"), np.array([[0, 1, 0, 1, 0, 1, -3, -2.0]]))
    assert [(s.words, s.type, s.effect) for s in game.top(2)] == [
        (("4", "is₍₂₎"), "operand", -3),
        (("is₍₁₎",), "context_free", 1),
    ]
    with pytest.raises(InputError, match="no layer 0"):
        game.top(layer=0)


@given(games(), st.data())
def test_with_own_roles_a_type_is_the_roles_that_a_set_touches(v, data):
    others = data.draw(st.tuples(*[st.sampled_from(["context", "b", "c", "operand"])] * (players(v) - 1)))
    game = interactions(v, ("a", *others))
    strength = np.abs(game.effects[0])

    def by_definition(roles):
        names = ["_".join(sorted({roles[i] for i in members(s)} - {"context"})) for s in range(len(v))]
        means = {name: strength[np.array(names) == name].mean() / strength.mean() for name in names}
        means["context_free"] = means.pop("") if "context" in roles else np.nan
        return [means[name] for name in game.types]

    assert len(game.types) == 2 ** len(set(game.roles) - {"context"})
    np.testing.assert_allclose([r[0] for r in game.focality_by_type().values()], by_definition(game.roles))
    shuffled = [by_definition(roles.tolist()) for roles in shuffled_roles(game.roles)]
    np.testing.assert_allclose(game.strengths.shuffled()[0].T, shuffled, atol=1e-9)
