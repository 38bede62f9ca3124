"""The figures, and the page in headless Chromium."""

import io
import os
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from focality import Interactions
from focality.report.charts import Panel, lines
from focality.report.figure import COLOURS
from focality.report.page import Report
from focality.report.prompt_figures import PromptStudy
from tests.synthetic import curves_of, synthetic_run

HOSTILE = '=</script><img src=x onerror="window.hacked=1"><a href="#x">a</a> $x$ {{1}}'


@pytest.fixture(scope="module")
def report():
    run, model = synthetic_run(0, boosts=(1, 2, 3, 1)), synthetic_run(2, boosts=[1], layers=5)
    model = replace(
        model, name=HOSTILE, about=model.about.model_copy(update={"model": "facebook/opt-1.3b", "untuned": True})
    )
    game = Interactions(
        (HOSTILE, "is", "is"), ("operand", "operator", "context"), np.random.default_rng(0).random((4, 8))
    )
    study = PromptStudy(HOSTILE, HOSTILE, HOSTILE, game, 2, False, (HOSTILE, " "), {"masked": np.ones((4, 2))})
    return Report([curves_of(run), curves_of(synthetic_run(1)), curves_of(model)], [study])


def figures(report):
    return [figure for section in report.sections() for figure in section.figures]


def test_every_figure_is_valid_plotly_with_labelled_axes_and_one_colour_for_a_type(report):
    types = 0
    for figure in figures(report):
        drawn = figure.plotly()
        assert all(axis.title.text for axis in (*drawn.select_xaxes(), *drawn.select_yaxes())), figure.name
        for trace in drawn.select_traces(lambda trace: trace.name in COLOURS):
            assert (trace.line if trace.type == "scatter" else trace.marker).color == COLOURS[trace.name]
            types += 1
    assert types > 100


def test_the_papers_figure_stands_beside_its_own_model_only(report):
    table = next(figure for figure in figures(report) if figure.name == "accuracy").data.dropna(subset="paper")
    assert table[["target", "task", "paper"]].to_numpy().tolist() == [[HOSTILE, "one", 0.067], [HOSTILE, "two", 0.053]]


def test_a_long_runs_sliders_keep_the_ends_of_its_stages_and_its_other_figures_every_epoch():
    curves = curves_of(synthetic_run(0, boosts=[1] * 50, accuracies=[0.5] * 50, templates=2, prompts=1))
    by_name = {figure.name: figure.data for figure in figures(Report([curves]))}
    stops = by_name["by-layer"]["epoch"].unique().tolist()
    assert len(stops) == 36 and {0, 1, 2, 3, 49} <= set(stops) and max(np.diff(stops)) == 2
    assert by_name["by-layer"].equals(curves.by_layer.query("epoch in @stops").reset_index(drop=True))
    assert by_name["timeline"]["epoch"].nunique() == by_name["heat-one"]["epoch"].nunique() == 50


def test_no_interval_is_shaded_across_a_gap():
    table = pd.DataFrame({"epoch": range(5), "group": "operand", "value": [1, 2, np.nan, 2, 1]})
    spec = lines([Panel("", table.assign(low=table["value"] - 1, high=table["value"] + 1), "R")], "epoch", "group", 1)
    assert [trace["x"] for trace in spec["data"] if "fill" in trace] == [[0, 1], [3, 4]]


def test_heat_maps_are_centred_on_one(report):
    heat = next(figure for figure in figures(report) if figure.name == "heat-one")
    for trace in heat.spec["data"]:
        assert trace["zmin"] == -trace["zmax"]
        assert np.exp2(trace["z"]) == pytest.approx(np.array(trace["customdata"])[..., 0], abs=0.003)
        assert (trace["colorbar"]["tickvals"][2], trace["colorbar"]["ticktext"][2]) == (0, "1")


@pytest.fixture(scope="module")
def page(report, tmp_path_factory):
    browser = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not browser and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH, or its path in CHROMIUM")
    path = tmp_path_factory.mktemp("page") / "report.html"
    report.write(path)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page(offline=True)
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or problems.append(request)
        )
        page.goto(path.as_uri())
        yield page
        assert problems == []


def test_every_figure_draws_and_names_stay_text(page, report):
    assert page.locator("figure").count() == len(figures(report))
    for figure in page.locator("figure").all():
        figure.scroll_into_view_if_needed()
        figure.locator(".main-svg").first.wait_for()
    assert page.evaluate("window.hacked") is None
    assert page.locator("img, svg a").count() == 0
    assert HOSTILE in page.locator("h1").text_content()
    assert HOSTILE in page.locator("[data-name=by-depth-one] .legendtext").all_text_contents()


def test_the_slider_and_the_buttons(page, report):
    figure = page.locator("[data-name=by-layer]").first
    figure.scroll_into_view_if_needed()
    rail = figure.locator(".slider-rail-touch-rect")
    rail.click(position={"x": rail.bounding_box()["width"] * 2 / 3, "y": 5})
    figure.get_by_text("Epoch: 2").wait_for()
    shown = figure.locator(".plot").evaluate("plot => plot.data.find(trace => trace.name == 'operand_operator').y")
    expected = report.targets[0].by_layer
    assert shown == pytest.approx(
        expected.query("task == 'one' and epoch == 2 and group == 'operand_operator'")["value"].tolist(), abs=1e-3
    )

    def saved(figure, button):
        with page.expect_download() as download:
            figure.get_by_text(button).click()
        return download.value.path().read_text("utf-8-sig")

    assert {"Epoch: 2", "Layer", "operand_operator"} <= set(
        ElementTree.fromstring(saved(figure, "Save SVG")).itertext()
    )
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(saved(figure, "Save CSV"))), expected, atol=1e-6, check_dtype=False
    )
    hostile = page.locator("[data-name=by-depth-one]")
    assert f"'{HOSTILE}" in set(pd.read_csv(io.StringIO(saved(hostile, "Save CSV")))["target"])
    assert HOSTILE in set(ElementTree.fromstring(saved(hostile, "Save SVG")).itertext())
