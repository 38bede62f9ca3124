"""The report's figures, as data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from focality.report import prompt_figures
from focality.report.axes import layout, numbered
from focality.report.chart import Panel
from focality.report.colours import COLOURS
from focality.report.forgetting_figures import mistakes
from focality.report.line_chart import lines
from focality.report.page import Report
from focality.report.prompt_figures import PromptStudy
from focality.runs.about import StageSpan
from focality.stats.shared_sets import shared_sets
from focality.training.scalars import scalars_of
from tests.synthetic import changed, curves_of, game_of, synthetic_model, synthetic_run, synthetic_timeline

WORDS, ROLES = ("4", "times", "is"), ("operand", "operator", "context")
BEFORE = game_of(WORDS, ROLES, {0b001: 0.1}, {0b001: 0.2, 0b011: 0.6, 0b100: -0.1})
AFTER = game_of(WORDS, ROLES, {0b001: 0.1}, {0b011: 0.5, 0b111: 0.3})


@pytest.fixture(scope="module")
def report():
    """The targets differ in depth."""
    run = curves_of(synthetic_run(0, boosts=(1, 2, 3, 1)))
    opt = changed(synthetic_run(2, boosts=[1], layers=5), "opt", model="facebook/opt-1.3b", untuned=True)
    studies = [PromptStudy(name, "4 times is", " 8", game, 2) for name, game in [("opt", BEFORE), ("other", AFTER)]]
    return Report([run, curves_of(opt), synthetic_model(3, "other", layers=4)], studies)


def by_name(report):
    return {figure.name: figure for figure in reversed(report.figures())}


def test_a_target_and_a_type_have_one_colour_in_every_figure(report):
    colours, figures = {}, {}
    for figure in report.figures():
        for trace in figure.spec()["data"]:
            if name := trace.get("name"):
                colour = trace.get("line", {}).get("color") or trace["marker"]["color"]
                colours.setdefault(name, set()).add(colour)
                figures.setdefault(name, set()).add(figure.name)
    assert all(len(colours[name]) == 1 for name in ("run 0", "opt", "other"))
    assert len(colours["run 0"] | colours["opt"] | colours["other"]) == 3
    assert {"overview", "differences-one", "by-depth-one"} <= figures["opt"]
    for name in "operand", "operator", "operand_operator", "joint":
        assert colours[name] == {COLOURS[name]} and len(figures[name]) > 1


@pytest.mark.parametrize("name", ["timeline", "heat-one", "differences-one", "sentence", "shared-sets"])
def test_a_plotly_figure_is_valid_and_has_a_title_and_no_widgets(report, name):
    figure = by_name(report)[name]
    layout = figure.plotly().layout
    assert figure.title in layout.title.text and not layout.sliders and not layout.updatemenus


def test_targets_of_different_depths_each_get_an_unbroken_curve(report):
    drawn = {trace.get("name"): trace for trace in by_name(report)["by-depth-one"].chart.at(0, 500)[0].data}
    for target, layers in zip(report.targets, [3, 5, 4], strict=True):
        expected = target.by_layer.query("task == 'one' and group == 'operand'").tail(layers)["value"]
        assert drawn[target.name]["x"] == pytest.approx(np.arange(1, layers + 1) / layers)
        assert drawn[target.name]["y"] == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_kind_of_mistake_has_one_colour_for_all_targets():
    keys = []
    for kinds in ["other", "off by one"], ["off by one", "no answer"]:
        run = synthetic_run(0, [1], [0], templates=2, prompts=1)
        run.accuracy["mistake"] = kinds * 2
        keys += mistakes(curves_of(run)).chart.legend
    assert len(set(keys)) == len({key.colour for key in keys}) == 3


def test_differences_have_a_line_at_zero(report):
    for plot in by_name(report)["differences-one"].chart.plots:
        assert [(shape["x0"], shape["x1"]) for shape in plot.layout["shapes"]] == [(0, 0)]


def test_the_papers_figure_stands_beside_its_own_model_only(report):
    table = by_name(report)["accuracy"].data.dropna(subset="paper")
    assert table[["target", "task", "paper"]].to_numpy().tolist() == [["opt", "one", 0.067], ["opt", "two", 0.053]]


def test_a_long_runs_sliders_keep_the_ends_of_its_stages_and_its_other_figures_every_epoch():
    curves = curves_of(synthetic_run(0, boosts=[1] * 40, accuracies=[0.5] * 40, templates=2, prompts=1))
    tables = {name: figure.data for name, figure in by_name(Report([curves])).items()}
    stops = tables["by-layer"]["epoch"].unique().tolist()
    assert len(stops) == 36 and {0, 1, 2, 3, 39} <= set(stops) and max(np.diff(stops)) == 2
    assert tables["by-layer"].equals(curves.by_layer.query("epoch in @stops").reset_index(drop=True))
    assert tables["timeline"]["epoch"].nunique() == tables["heat-one"]["epoch"].nunique() == 40


def test_no_interval_is_shaded_across_a_gap():
    table = pd.DataFrame({"epoch": range(5), "group": "operand", "value": [1, 2, np.nan, 2, 1]})
    chart = lines([Panel("", table.assign(low=table["value"] - 1, high=table["value"] + 1), "R")], "epoch", "group", 1)
    shading, curve = chart.at(0, 500)[0].data
    assert shading["x"] == [0, 1, 1, 0, None, 3, 4, 4, 3] and curve["y"] == [1, 2, None, 2, 1]


def test_heat_maps_are_centred_on_one(report):
    for trace in by_name(report)["heat-one"].spec()["data"]:
        assert trace["zmin"] == -trace["zmax"]
        assert np.exp2(trace["z"]) == pytest.approx(np.array(trace["customdata"])[..., 0], abs=0.003)
        assert (trace["colorbar"]["tickvals"][1], trace["colorbar"]["ticktext"][1]) == (0, "1")


@pytest.mark.parametrize(("second", "shown"), [("two", "recovery"), ("two-operators", "reco…")])
def test_a_short_stage_has_its_whole_name_unless_that_would_cover_another(second, shown):
    spans = [("one", 0, 2), (second, 2, 4), ("recovery", 4, 5)]
    stages = [StageSpan(name=name, mix={}, start=start, end=end) for name, start, end in spans]
    labels = layout({}, {}, staged=replace(numbered("epoch", range(6)), stages=stages))["annotations"]
    assert labels[-1]["text"] == shown


def test_the_sentence_has_each_words_shapley_value_and_links_the_words_of_each_set():
    [plot] = prompt_figures.sentence(BEFORE).chart.at(0, 800)
    words = plot.layout["annotations"]
    assert [word["hovertext"].rpartition(" ")[2] for word in words] == ["+0.5", "+0.3", "-0.1"]
    (red, _, blue), _, (less_red, _, more_blue) = (map(int, word["bgcolor"][4:-1].split(",")) for word in words)
    assert red > blue and less_red < more_blue
    word_at = {round(word["x"], 4): word["text"] for word in words}
    assert [[word_at[x] for x in link["x"]] for link in plot.data[:-1]] == [["4", "times"], ["4"], ["is"]]


def test_which_sets_are_shared_gained_and_lost():
    table = shared_sets({"before": BEFORE, "after": AFTER}, layer=2, count=2).query("target == 'after'")
    assert dict(zip(table["words"], table["status"], strict=True)) == {
        "4 times": "among the strongest",
        "4 times is": "gained",
        "4": "lost",
    }


def x_axis(timeline):
    plot = by_name(Report([timeline]))["timeline"].chart.at(2, 500)[0]
    return plot.layout["xaxis"], plot.data[-1]["x"]


def test_steps_that_span_orders_of_magnitude_get_a_log_axis_that_shows_step_0():
    axis, (zero, *others) = x_axis(synthetic_timeline("step", [0, 10, 1000, 100_000]))
    assert axis["title"]["text"] == "Step (log scale)" and others == [1, 3, 5]
    assert axis["range"][0] < zero < 1 and axis["ticktext"][axis["tickvals"].index(zero)] == "0"
    axis, places = x_axis(synthetic_timeline("step", [0, 500, 1000]))
    assert (axis["title"]["text"], places) == ("Step", [0, 500, 1000])


def test_a_list_of_targets_has_on_its_axis_what_tells_their_names_apart():
    names = [f"20270102-SmolLM2-135M-one_then_two-{end}" for end in ("lora", "full")]
    axis, _ = x_axis(synthetic_timeline("position", [0, 1], names))
    assert axis["ticktext"] == ["…lora", "…full"]


def test_what_is_logged_has_the_reports_intervals_and_counts(report):
    run = report.targets[0]
    logged = scalars_of(run.history.latest(), first_layer_is_blind=False)
    rows = {
        "accuracy/two": run.accuracy,
        "effects/two/late/joint": run.effects_by_band.query("band == 'late' and group == 'joint'"),
        "focality/two/early/operator": run.by_band.query("band == 'early' and group == 'operator'"),
    }
    for key, table in rows.items():
        [expected] = table.query("task == 'two' and epoch == 3")[["value", "low", "high"]].to_numpy().tolist()
        assert [logged[key], logged[f"low/{key}"], logged[f"high/{key}"]] == pytest.approx(expected)
        assert logged[f"prompts/{key}"] == 24
