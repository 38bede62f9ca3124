"""What was forgotten: mistakes, operations, the onset, and the change of every layer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from focality import InputError, Problem, held_out, load_task
from focality.report.page import Report
from focality.runs.schedule import Moment
from focality.runs.tables import accuracy_table
from focality.stats.onset import onset
from focality.tasks.answers import Continuation
from focality.tasks.mistakes import mistake
from tests.synthetic import curves_of, synthetic_run

LEARNING = {"accuracies": (0.1, 0.9, 0.5, 0.9), "templates": 8, "prompts": 6}
[SUBTRACTION] = [problem for problem in held_out(load_task("one"), 36, ["sub_5"]) if "8 and 2" in problem.text]


@pytest.mark.parametrize(
    ("prediction", "kind"),
    [
        ("6", None),
        (None, "no answer"),
        ("-6", "wrong sign"),
        ("8", "an operand"),
        ("10", "the result of a + b"),
        ("16", "the result of a * b"),
        ("4", "the result of a / b"),
        ("7", "off by one"),
        ("6.5", "other"),
        ("9" * 60, "other"),
    ],
)
def test_mistakes(prediction, kind):
    assert mistake(SUBTRACTION, prediction) == kind


def test_a_huge_answer_is_off_by_one_only_exactly():
    problem = Problem("x", 10**40)
    assert [mistake(problem, str(10**40 + off)) for off in (1, 2)] == ["off by one", "other"]
    assert mistake(Problem("x", "Paris"), "Rome") == "other" and mistake(Problem("x"), "1") is None


def test_a_lost_operation_is_seen_with_what_took_its_place():
    run, problems = synthetic_run(0, boosts=[1]), held_out(load_task("one"), 3)
    written = [f" {sum(p.origin.point[1:]) if p.template.startswith('sub') else p.answer}" for p in problems]
    table = accuracy_table(problems, [Continuation("", text) for text in written])
    curves = curves_of(replace(run, accuracy=table.assign(**Moment("one")._asdict()), effects=run.effects[:0]))
    shares = curves.accuracy_by_operation.set_index("operation")
    assert shares["value"].to_dict() == {"a + b": 1, "a - b": 0, "a * b": 1, "a / b": 1}
    assert shares.loc["a - b", "high"] == pytest.approx(scipy.stats.binomtest(0, 18).proportion_ci(method="wilson")[1])
    [row] = curves.mistakes.itertuples()
    assert (row.operation, row.mistake, row.count, row.share) == ("a - b", "the result of a + b", 18, 1)


def test_the_onset_is_found_and_noise_has_none():
    rng, templates = np.random.default_rng(0), np.repeat(np.arange(12), 5)
    noise = 0.05 * rng.normal(size=(60, 10))
    steps = 0.4 * (np.arange(1, 11) >= np.where(templates < 7, 6, 8)[:, None])
    found = onset(steps + noise, templates)
    assert (found.value, found.low, found.high, found.prompts) == (6, 6, 8, 60)
    assert all(np.isnan(onset(0.05 * rng.normal(size=(60, 10)), templates).value) for _ in range(50))
    assert np.isnan(onset(steps[:1], templates[:1]).value)


def paired(run, table, where, span):
    """By prompt: the value at both epochs, and whether it was answered right at each."""
    rows = getattr(run, table).query(f"task == 'one' and {where}")
    values = rows.pivot_table("value", ["template", "prompt"], "epoch", observed=True)[list(span)]
    right = run.accuracy.query("task == 'one'").pivot_table("correct", ["template", "prompt"], "epoch", observed=True)
    return values[span[1]] - values[span[0]], right[span[0]] == 1, right[span[1]] == 1


@pytest.mark.parametrize(("table", "group"), [("effects", "joint"), ("focality", "operator")])
def test_changes_are_paired_by_prompt_for_any_two_epochs(table, group):
    run = synthetic_run(0, **LEARNING)
    [found] = Report([curves_of(run)], between=[(1, 3)]).changes.values()
    rows = found.query("task == 'one' and measure == @table and group == @group and layer == 2")
    rows = rows.set_index(["subset", "when"])
    change, before, after = paired(run, table, f"layer == 2 and group == '{group}'", (1, 3))
    for subset, own in {
        "all prompts": change,
        "forgotten": change[before & ~after],
        "retained": change[before & after],
    }.items():
        assert rows.loc[(subset, "change"), ["value", "prompts"]].tolist() == pytest.approx([own.mean(), len(own)])
        assert rows.loc[(subset, "after"), "value"] - rows.loc[(subset, "before"), "value"] == pytest.approx(own.mean())
    interval = scipy.stats.ttest_1samp(change.groupby("template", observed=True).mean(), 0).confidence_interval()
    row = rows.loc[("all prompts", "change")]
    assert row["high"] - row["low"] == pytest.approx(interval.high - interval.low, rel=0.08)


def test_by_default_each_stage_is_compared_and_other_epochs_are_refused():
    curves = curves_of(synthetic_run(0, **LEARNING))
    [found] = Report([curves]).changes.values()
    assert found[["start", "end"]].drop_duplicates().to_numpy().tolist() == [[0, 1], [1, 2], [2, 3]]
    with pytest.raises(InputError, match=r"no measurement of epoch 2\.5"):
        Report([curves], between=[(0, 2.5)]).sections()


def test_a_seed_that_forgot_nothing_hides_no_other():
    runs = [synthetic_run(seed, boosts=[1] * 3, accuracies=(0, 1, kept)) for seed, kept in enumerate((0.5, 1, 0.5))]
    table = Report([curves_of(run) for run in runs]).changes["3 seeds of run 0"].query("start == 1")
    assert table.groupby("subset")["seeds"].max().to_dict() == {"all prompts": 3, "forgotten": 2, "retained": 3}


@pytest.mark.parametrize("templates", [2, 4, 12])
def test_the_onsets_interval_covers_the_truth(templates):
    rng, layers, covered = np.random.default_rng(0), np.arange(1, 31), []
    for _ in range(300):
        joint = 1 / (1 + np.exp((rng.normal(19.5, 1.5, (templates, 1)) - layers) / 2))
        found = onset(joint.repeat(2, 0), np.arange(templates).repeat(2))
        covered.append(found.low <= 20 <= found.high)
    assert np.mean(covered) > 0.93


def test_a_claim_about_forgetting_looks_at_what_each_seed_forgot():
    runs = [synthetic_run(seed, **LEARNING) for seed in range(3)]
    table = Report([curves_of(run) for run in runs]).findings
    rows = table[table["claim"].str.startswith("E3c")].set_index("target")
    falls = []
    for run in runs:
        change, before, after = paired(run, "effects", "layer == 2 and group == 'joint'", (1, 2))
        falls.append(-change[before & ~after])
        assert rows.loc[run.name, "retained"] == pytest.approx(-change[before & after].mean())
        assert rows.loc[run.name, ["value", "prompts"]].tolist() == pytest.approx([falls[-1].mean(), len(falls[-1])])
    assert rows.loc["3 seeds of run 0", "value"] == pytest.approx(pd.concat(falls, axis=1).mean(axis=1).mean())


@pytest.mark.parametrize(("seeds", "verdict"), [(1, "seen here"), (2, "seen here"), (3, "holds")])
def test_a_verdict_needs_three_seeds(seeds, verdict):
    runs = [curves_of(synthetic_run(seed, accuracies=(0, 1, 0, 1), templates=12)) for seed in range(seeds)]
    table = Report(runs).findings
    row = table[table["claim"].str.startswith("E1b")].iloc[0]
    assert (row["verdict"], row["seeds"]) == (verdict, seeds)
    assert "holds" not in set(table["verdict"][table["seeds"] < 3])


def test_claims_about_stages_that_a_run_lacks_are_left_out():
    run = synthetic_run(0, boosts=(1, 1))
    run = replace(run, about=run.about.model_copy(update={"stages": run.about.stages[:1]}))
    assert [claim.split(".")[0] for claim in Report([curves_of(run)]).findings["claim"]] == ["1", "1b", "E1", "E1b"]
