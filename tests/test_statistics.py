import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from focality import Method
from focality.report.page import Report
from focality.stats import intervals
from focality.stats.claims import CLAIMS
from focality.stats.comparison import Comparison
from focality.stats.contrasts import contrast
from focality.stats.findings import OPPOSITE, SEEN
from focality.stats.findings import findings as all_findings
from focality.stats.intervals import estimate
from focality.stats.seeds import seed_groups
from tests.synthetic import curves_of, synthetic_run


def findings(targets):
    """The claims about R and accuracy."""
    return all_findings(Comparison(targets), [claim for claim in CLAIMS if re.match(r"(1|2|3a|3b|4)\.", claim.text)])


@pytest.mark.parametrize(("templates", "prompts"), [(1, 400), (1, 5), (2, 10), (4, 20), (24, 20), (29, 5)])
def test_intervals_miss_the_truth_one_time_in_twenty(templates, prompts):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(templates, 4000)) * (templates > 1)
    values = np.repeat(shared, prompts, 0) + 0.3 * rng.normal(size=(templates * prompts, 4000))
    found = estimate(values, np.repeat(np.arange(templates), prompts))
    assert np.mean((found.low > 0) | (found.high < 0)) == pytest.approx(0.05, abs=0.015)


def test_the_standard_error_is_scipys_bootstrap_also_with_gaps():
    values = np.random.default_rng(0).exponential(size=(30, 4))
    values[:12, 1:] = values[5, 0] = np.nan
    found = estimate(values.ravel(), np.repeat(np.arange(30), 4))
    error = scipy.stats.bootstrap(
        [np.arange(30)], lambda drawn: np.nanmean(values[drawn]), method="basic", random_state=0
    ).standard_error
    assert (found.value, found.prompts) == (pytest.approx(np.nanmean(values)), 83)
    assert found.high - found.value == pytest.approx(error * np.sqrt(30 / 29) * scipy.stats.t.ppf(0.975, 28), rel=0.06)
    assert np.isnan(estimate(np.ones(1), np.zeros(1)).low)


@pytest.mark.parametrize("prompts", [3, 5, 12, 40])
@pytest.mark.parametrize(("gained", "lost"), [(0.5, 0.5), (0.05, 0), (0.9, 0)])
def test_a_change_of_accuracy_is_covered_even_where_few_prompts_all_agree(prompts, gained, lost):
    values = np.random.default_rng(0).choice([1.0, -1.0, 0.0], (prompts, 4000), p=[gained, lost, 1 - gained - lost])
    found = contrast(values[None], None, np.arange(prompts), of_accuracy=True).overall
    assert np.mean((found.low > gained - lost) | (found.high < gained - lost)) < 0.07


@pytest.mark.parametrize("luck", [0, 0.02, 0.05, 0.5])
def test_the_luck_of_seeds_raises_no_more_false_alarms(luck):
    rng = np.random.default_rng(0)
    runs = 0.15 * rng.normal(size=(2, 1, 24, 2000)) + luck * rng.normal(size=(2, 3, 1, 2000))  # side, seed, template
    found = contrast(*runs, np.arange(24)).overall
    assert 0.015 < np.mean((found.low > 0) | (found.high < 0)) < 0.065


@pytest.mark.parametrize("units", [7, 300])
def test_the_interval_is_the_plain_bootstraps_also_a_block_at_a_time(units, monkeypatch):
    monkeypatch.setattr(intervals, "_AT_ONCE", 1000)
    intervals._draws.cache_clear()
    values = np.random.default_rng(1).exponential(size=(units, 9))
    values[3:, 0] = values[::2, 1] = np.nan
    found = estimate(values, np.full(units, ""))
    draws = np.random.default_rng(0).multinomial(units, np.full(units, 1 / units), 1000)
    for column, value, high in zip(values.T, found.value, found.high, strict=True):
        resamples = (np.repeat(column, times) for times in draws)
        error = np.std([np.nanmean(drawn) for drawn in resamples if not np.isnan(drawn).all()], ddof=1)
        k = np.count_nonzero(~np.isnan(column))
        assert high - value == pytest.approx(error * np.sqrt(k / (k - 1)) * scipy.stats.t.ppf(0.975, k - 1))


def test_a_finding_and_a_difference_treat_seeds_alike():
    base = synthetic_run(9, boosts=[1], accuracies=[0], templates=12, layers=1)  # one layer, which is late
    base = curves_of(replace(base, name="base", about=base.about.model_copy(update={"settings": {}})))
    seeds = [curves_of(synthetic_run(s, boosts=[2 + s], accuracies=[1], templates=12, layers=1)) for s in range(3)]
    report = Report([base, *seeds])
    difference = report.differences.query("task == 'one' and measure == 'operand_operator'").iloc[0]
    finding = report.findings.iloc[0]
    assert finding[["value", "low", "high"]].tolist() == pytest.approx(difference[["value", "low", "high"]].tolist())
    assert finding["low"] < finding["templates_low"] < finding["templates_high"] < finding["high"]


def test_planted_effects_are_found():
    curves = curves_of(
        synthetic_run(0, boosts=(1, 3, 1.5, 3), accuracies=[0.1, 0.9, 0.3, 0.9], second=[0, 0, 0.8, 0], templates=20)
    )
    assert findings([curves])["verdict"].tolist() == [SEEN, OPPOSITE, SEEN, SEEN, SEEN]
    assert findings([curves])["why"][[0, 3]].tolist() == ["", ""]
    rows = curves.by_layer.query("group == 'operand_operator' and epoch > 0")
    assert (rows["value"] > rows["null_high"]).all()
    assert (curves.matched.query("group == 'operand_operator' and epoch > 0")["low"] > 1).all()


def test_a_claim_needs_its_change_of_accuracy_and_the_seeds_to_agree():
    def verdicts(*runs):
        table = findings([curves_of(run) for run in runs])[:5]
        return (table["why"].where(table["why"] != "", table["verdict"])).tolist()

    stuck = verdicts(synthetic_run(0, boosts=(1, 3, 1, 1), accuracies=[0] * 4))
    assert stuck[0] == "one-operator accuracy did not clearly rise (by 0.00, but it could be -0.11 to 0.11)"
    assert stuck[2] == "the interval includes 0"
    options = {"accuracies": (0, 1, 0, 0.2), "second": (0, 0, 1, 0), "templates": 20}
    partly = verdicts(synthetic_run(0, boosts=(1, 1, 3, 1), boosted="operator", **options))
    assert (partly[1], partly[4]) == (SEEN, OPPOSITE)
    seeds = synthetic_run(0, boosts=(1, 9, 1, 1), **options), synthetic_run(1, boosts=(1, 0.7, 1, 1), **options)
    assert verdicts(*seeds)[0] == "the seeds differ too much"


def test_a_finding_that_order_explains_says_so():
    run = synthetic_run(0, boosts=(1, 2), accuracies=(0, 1), boosted="order", templates=20)
    row = findings([curves_of(run)]).iloc[0]
    assert (row["verdict"], row["why"]) == (SEEN, "but not clearly so once R is matched for order")
    assert row["matched_low"] < 0 < row["matched_high"] < row["low"]


def test_the_finding_across_models_picks_no_lucky_seed():
    base = synthetic_run(9, boosts=[1], accuracies=[0], templates=12)
    base = curves_of(replace(base, name="base", about=base.about.model_copy(update={"settings": {}})))
    seeds = [
        curves_of(synthetic_run(seed, boosts=[boost], accuracies=[accuracy], templates=12))
        for seed, (boost, accuracy) in enumerate([(0.5, 0.7), (0.5, 0.7), (1.5, 1)])
    ]
    [row] = findings([base, *seeds]).itertuples()
    assert (row.target, row.verdict) == ("3 seeds of run 0 − base", "cannot tell")
    assert row.value == pytest.approx(np.mean([findings([base, seed])["value"][0] for seed in seeds]))
    assert findings(seeds).empty


def test_compared_targets_have_the_same_untrained_facts():
    runs = [synthetic_run(seed, boosts=[1]) for seed in (0, 1)]
    for run, trained in zip(runs, ("t0", "t1"), strict=True):
        run.accuracy["fact_trained"] = (run.accuracy["template"] == trained).astype("boolean")
    for run, curves in zip(runs, Comparison([curves_of(run) for run in runs]).compared, strict=True):
        row = curves.accuracy.query("task == 'one' and subset != 'all prompts'").iloc[0]
        rest = run.accuracy.query("task == 'one' and template not in ['t0', 't1']")
        assert (row["prompts"], row["value"]) == (16, pytest.approx(rest["correct"].mean()))


def test_no_interval_reaches_an_impossible_value():
    curves = curves_of(synthetic_run(0, accuracies=(0.2, 1, 0, 1), templates=2, prompts=1))
    assert curves.by_band["low"].min() == curves.by_order["low"].min() == 0
    assert curves.accuracy[["change_low", "change_high"]].abs().max().max() == 1


def test_accuracy_is_never_certain():
    row = curves_of(synthetic_run(0, accuracies=[1] * 4, prompts=5)).accuracy_by_template.iloc[0]
    assert (row["low"], row["high"]) == pytest.approx(scipy.stats.binomtest(5, 5).proportion_ci(method="wilson"))


def test_without_an_effect_false_alarms_match_the_stated_level():
    rows = curves_of(synthetic_run(0, layers=300, prompts=2)).by_layer.dropna(subset="null_low")
    assert np.mean((rows["value"] < rows["null_low"]) | (rows["value"] > rows["null_high"])) == pytest.approx(
        0.05, abs=0.015
    )
    learning = {"accuracies": (0, 1, 0, 1), "second": (0, 0, 1, 0), "templates": 5, "prompts": 2}
    table = pd.concat(findings([curves_of(synthetic_run(seed, **learning))]).iloc[[0, 1, 3]] for seed in range(50))
    assert 2 <= (table["verdict"] != "cannot tell").sum() <= 15  # 7.5 of the 150 are expected


def test_means_equal_those_of_the_rows():
    run = synthetic_run(1)
    curves, rows = (
        curves_of(run),
        run.focality.merge(run.accuracy[["epoch", "prompt", "correct"]]).query(
            "task == 'two' and epoch == 2 and layer == 3"
        ),
    )

    def ours(table, **where):
        return (
            table.set_index(["task", "epoch", "layer", *where])
            .sort_index()
            .loc[("two", 2, 3, *where.values()), "value"]
        )

    by_group = rows.groupby("group", observed=True)["value"].mean()
    assert ours(curves.by_layer, group="operator") == pytest.approx(by_group["operator"])
    assert ours(curves.by_layer, group="high_order") == pytest.approx(
        by_group[["order_4", "order_5", "order_6"]].mean()
    )
    assert ours(curves.by_order, order=2) == pytest.approx(by_group["order_2"])
    wrong = rows.query("group == 'order_1' and not correct")["value"].mean()
    assert ours(curves.by_correctness, answered="wrong", group="low_order") == pytest.approx(wrong)


def test_a_layer_that_has_seen_no_attention_is_left_out():
    run = synthetic_run(0)
    curves = curves_of(replace(run, about=run.about.model_copy(update={"first_layer_is_blind": True})))
    assert curves.by_layer.groupby("layer")["value"].count().tolist() == [0, 48, 48]
    assert curves.by_band.query("band == 'early'")["value"].isna().all()


def test_seeds_are_told_apart_only_by_checksums_that_both_have():
    runs = [synthetic_run(seed, boosts=[1], templates=2) for seed in range(4)]
    for i, files in enumerate([None, {"weights": "a"}, {"weights": "b"}, {"weights": "a"}]):
        runs[i] = replace(runs[i], about=runs[i].about.model_copy(update={"model_files": files}))
    [group] = seed_groups([curves_of(run) for run in runs]).values()
    assert [curves.name for curves in group] == ["run 0", "run 1", "run 3"]


def test_only_runs_that_differ_in_seed_alone_are_averaged():
    runs = [synthetic_run(seed, templates=2) for seed in (0, 1, 1, 2)]
    runs[3] = replace(runs[3], about=runs[3].about.model_copy(update={"method": Method(tap="residual")}))
    [group] = seed_groups([curves_of(run) for run in runs]).values()
    assert [curves.name for curves in group] == ["run 0", "run 1"]
    values = findings(group)["value"].to_numpy().reshape(3, 5)
    same_prompts = [0, 1, 2, 4]
    assert values[0, same_prompts] == pytest.approx(values[1:, same_prompts].mean(0))
