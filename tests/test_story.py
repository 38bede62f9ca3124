"""What the page and the terminal say in words."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from focality.analysis.terminal_output import show
from focality.report.opening import run_opening
from focality.report.page import Report
from focality.stats.curves import Curves
from focality.stats.model_story import comparison_story, model_story
from focality.stats.run_story import run_story
from focality.stats.seed_means import mean_accuracy
from focality.stats.sentences import Change
from focality.terminal import console
from tests.synthetic import changed, curves_of, synthetic_model, synthetic_run, synthetic_timeline


def story(run):
    return dict(run_story([curves_of(run)]))


def test_it_tells_what_was_learnt_and_forgotten_and_is_silent_on_noise():
    run = synthetic_run(0, accuracies=(0, 1, 0, 0), second=(0.5,) * 4)
    told = story(run)
    assert re.fullmatch(r"Accuracy on task one rose by 100.0 points \(\S+ to 100.0\) in stage one.", told["Learnt"])
    assert re.fullmatch(r"Accuracy on task one fell by 100.0 points \(\S+ to 100.0\) in stage two.", told["Forgotten"])
    layers = told["Layers, on task one in stage two"]  # every layer loses the same 0.4
    assert float(re.match(r"The joint effect fell in the \w+ layer, \d, by (\S+)", layers)[1]) == pytest.approx(
        0.4, 0.05
    )
    assert "not clearly more" in layers and "most" not in layers


def test_a_band_changed_most_only_if_it_clearly_leads():
    run = synthetic_run(0, accuracies=(0, 1, 1, 1))
    run.effects.loc[run.effects["layer"] != 2, "value"] *= 0.5
    assert "rose most in the middle layer, 2, by 0.4" in story(run)["Layers, on task one in stage one"]


def test_one_more_right_answer_is_no_finding():
    run = synthetic_run(0, accuracies=(0, 0), boosts=(1, 1))
    run.accuracy.loc[run.accuracy.index[run.accuracy["epoch"] == 1][0], "correct"] = True
    assert story(run)["Learnt"] == "No task's accuracy clearly rose in stage one."
    assert Change(0.5, np.nan, np.nan).sign == 0


def test_the_mean_of_seeds_has_their_doubt_in_its_interval():
    runs = [synthetic_run(seed, [1], [1], templates=2, prompts=50) for seed in range(3)]
    for run, right in zip(runs, (20, 25, 30), strict=True):  # of each template, so that templates add no doubt
        run.accuracy["correct"] = np.arange(len(run.accuracy)) % 50 < right
    row = mean_accuracy([curves_of(run) for run in runs]).iloc[0]
    assert (row["low"], row["high"]) == pytest.approx(stats.ttest_1samp([0.4, 0.5, 0.6], 0).confidence_interval())


def test_a_comparison_names_only_clear_differences():
    accuracies = {"first": 0, "same": 0, "best": 1, "good": 0.8}
    report = Report([synthetic_model(0, name, accuracy=accuracy) for name, accuracy in accuracies.items()])
    text = dict(comparison_story(report.differences, 3))["Accuracy on task one"]
    assert re.fullmatch(r"It is higher for best than .*, by 100.0 points \(.*\). It is also higher for 1 other.", text)
    [told, _] = comparison_story(report.differences.query("target == 'same' and task == 'one'"), 3)
    assert re.match("Only 1 of the 3 others can be compared.*No target clearly", told.text)


def test_a_gap_in_one_seed_is_a_gap_in_their_mean():
    first, *others = (curves_of(synthetic_run(seed, templates=2, prompts=2)) for seed in range(3))
    history = replace(first.history, read=lambda moment: None if moment.epoch == 1 else first.history.read(moment))
    means = mean_accuracy([Curves(history), *others]).query("task == 'one'")
    assert means[["value", "low"]].isna().to_numpy().tolist() == [[False] * 2, [True] * 2, [False] * 2, [False] * 2]


def test_an_effect_without_an_interval_is_not_called_chance():
    text = dict(model_story(synthetic_model(0, "a", accuracy=1, templates=1, prompts=1)))["Layers, on task one"]
    assert re.search(r"highest at layer \d, at \+0\.[34]\d\d \(too few prompts", text)


def test_one_template_and_an_unknown_start_are_owned_up_to():
    run = synthetic_run(0, boosts=(1, 1), templates=1)
    report = Report([curves_of(changed(run, settings={"lora": {"start_from": "/lab/theirs"}}))])
    assert "over the prompts of one template" in report.sections()[0].words
    assert re.search("starts from the adapter theirs.*may have seen them", run_opening("a", report.targets).done)


def test_a_run_and_another_seeds_checkpoint_are_drawn_as_seeds():
    run, other = (curves_of(synthetic_run(seed, templates=2, prompts=2)) for seed in (0, 1))
    base, checkpoint = synthetic_model(0, "base", templates=2, prompts=2), other.at([other.last_moment])
    assert Report([base, run, checkpoint]).sections()[0].table["Target"].tolist() == ["base", "2 seeds of run 0"]
    assert Report([run.at([run.last_moment]), checkpoint]).sections()[0].table.shape == (1, 3)


def test_only_a_run_with_lora_is_said_to_have_it():
    run = synthetic_run(0, boosts=(1, 1), templates=2, prompts=1)
    for tuning, words in {"lora": "with LoRA", "full": "all the weights", "scratch": "random weights"}.items():
        text = " ".join(run_opening("a", [curves_of(changed(run, settings={"tuning": tuning}))]))
        assert words in text and ("LoRA" in text) == (tuning == "lora")


def printed(report):
    with console.capture() as capture:
        show(report)
    return capture.get()


def test_someone_elses_training_is_not_spoken_of_as_ours(tmp_path):
    report = Report([synthetic_timeline("step", [0, 1000, 143_000], notes=("Two revisions are alike.",))])
    report.write(tmp_path / "report.html")
    page = re.search("<body>(.*)</main>", (tmp_path / "report.html").read_text(), re.DOTALL)[1]
    for text in re.sub("<[^>]*>", "", page), printed(report):
        assert "not known" in text and "Two revisions are alike." in text and "143,000" in text
        assert not re.search("held.out|never trained|cannot tell|claim|LoRA|epoch", text, re.IGNORECASE)


def test_the_terminal_names_a_lists_targets_and_each_targets_own_axis():
    listed = synthetic_timeline("position", [0, 1], ["small", "large"])
    assert re.search(r"position +task +accuracy.*small +one +0.000.*large +one +1.000", printed(Report([listed])), re.S)
    mixed = Report([synthetic_timeline("step", [0, 2000]), synthetic_model(0, "gpt", templates=3, prompts=2)])
    assert re.search("theirs +step 2,000 +one", printed(mixed))
