from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from focality import Method
from focality.report.page import Report
from tests.synthetic import curves_of, synthetic_run


def changed(run, **about):
    return replace(run, name=f"other {run.name}", about=run.about.model_copy(update=about))


def differences(*runs):
    return Report([curves_of(run) for run in runs]).differences.set_index(["task", "band", "measure"]).sort_index()


def test_seeds_are_averaged_and_prompts_are_paired():
    options = {"templates": 12, "prompts": 3}
    plain = [synthetic_run(seed, boosts=[1], accuracies=[0.3], **options) for seed in (0, 1, 5, 6)]
    better = [changed(synthetic_run(seed, boosts=[3], accuracies=[0.9], **options), revision="b") for seed in (2, 3, 4)]
    table = differences(plain[0], *better, *plain[1:])
    assert set(zip(table["target"], table["minus"], strict=True)) == {("3 seeds of other run 2", "4 seeds of run 0")}

    def by_template(runs, name, column, where):
        rows = (getattr(run, name).query(f"task == 'two' and {where}") for run in runs)
        return pd.concat([part.groupby("template", observed=True)[column].mean() for part in rows], axis=1)

    for key, source in {
        ("", "accuracy"): ("accuracy", "correct", "epoch == 0"),
        ("late", "operand_operator"): ("focality", "value", "layer == 3 and group == 'operand_operator'"),
    }.items():
        row, ours, theirs = table.loc[("two", *key)], by_template(better, *source), by_template(plain, *source)
        paired = scipy.stats.ttest_rel(ours.mean(axis=1), theirs.mean(axis=1)).confidence_interval()
        assert row["value"] == pytest.approx(np.mean(paired), abs=1e-6)
        seeds = scipy.stats.ttest_ind(ours.mean(), theirs.mean(), equal_var=False).confidence_interval()
        width = np.hypot(paired.high - paired.low, seeds.high - seeds.low)
        assert row["high"] - row["low"] == pytest.approx(width, rel=0.08)
        assert row["low"] > 0 and row["prompts"] == 36


def test_the_order_of_the_rows_does_not_matter():
    run = synthetic_run(0, boosts=[1])
    backwards = replace(
        run, **{name: getattr(run, name)[::-1] for name in ("accuracy", "focality", "controls", "effects")}
    )
    table = differences(run, changed(backwards, revision="b"))
    assert len(table) == 2 * (1 + 3 * 12)
    assert (table["value"] == 0).all() and (table.query("band != ''")[["low", "high"]] == 0).all(axis=None)
    assert (table.query("band == ''")["high"] > 0.1).all()  # 24 prompts cannot show that two models never differ


def test_a_difference_of_accuracy_is_at_most_one():
    never, always = (synthetic_run(0, boosts=[1], accuracies=[accuracy]) for accuracy in (0, 1))
    row = differences(never, changed(always, revision="b")).loc[("one", "", "accuracy")]
    assert row["low"] < row["value"] == row["high"] == 1


def test_only_like_results_are_subtracted():
    first, second = (synthetic_run(seed, boosts=[1]) for seed in (0, 1))
    table = differences(first, changed(second, method=Method(tap="residual")))
    assert set(table.index.get_level_values("measure").str.endswith(("accuracy", " effect"))) == {True}
    assert table.loc[("one", "late", "joint effect"), "prompts"] == 24
    first.accuracy["grid"], second.accuracy["grid"] = pd.Categorical(["a"] * 48), pd.Categorical(["b"] * 48)
    table = differences(first, changed(second, method=Method(tap="residual")))
    assert table.index.tolist() == [("one", "", "accuracy"), ("two", "", "accuracy")]
    assert differences(first, second).empty  # two seeds of one recipe are one target
