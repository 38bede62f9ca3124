"""The page in headless Chromium."""

import io
import os
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from focality.report.page import Report
from focality.report.prompt_figures import PromptStudy
from tests.synthetic import changed, curves_of, game_of, synthetic_model, synthetic_run

HOSTILE = '=</script><img src=x onerror="window.hacked=1"><a href="#x">a</a> $x$ {{1}}'
LONG = "20270102-161203-SmolLM2-135M-one_then_two-rank8"
WIDE = {"width": 1400, "height": 900}


@pytest.fixture(scope="module")
def run():
    return curves_of(changed(synthetic_run(0, (1, 2, 3, 1), (0, 1, 0.5, 1), templates=3, prompts=2), HOSTILE))


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not path and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def opened(browser, report, folder):
    """It asks for nothing from the network, has no error, and runs no user's text."""
    report.write(folder / "report.html")
    page, problems = browser.new_page(offline=True, viewport=WIDE), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or problems.append(request))
    page.goto((folder / "report.html").as_uri())
    page.wait_for_selector("html[data-loaded]")
    yield page
    assert problems == [] and page.evaluate("window.hacked") is None
    assert page.locator("img, svg a").count() == 0
    page.close()


@pytest.fixture(scope="module")
def run_page(browser, run, tmp_path_factory):
    yield from opened(browser, Report([run]), tmp_path_factory.mktemp("run"))


@pytest.fixture
def page(run_page):
    """The run's page, with its controls, window and theme as they are at first."""
    yield run_page
    run_page.set_viewport_size(WIDE)
    run_page.emulate_media(color_scheme="light")
    run_page.locator("#task").select_option("")
    for slider in run_page.locator("#controls input").all():
        slider.press("End")
    run_page.evaluate("scrollTo(0, 0)")


@pytest.fixture(scope="module")
def prompt_page(browser, tmp_path_factory):
    words, roles = (HOSTILE, "times", "is"), ("operand", "operator", "context")
    game = game_of(words, roles, {0b001: 0.25}, {0b011: 0.75, 0b100: -0.5})
    scores = {"masked": np.ones((2, 2))}
    studies = [
        PromptStudy(target, HOSTILE, " 8\nNext", game, 2, False, (HOSTILE, " "), scores, "cosine at mlp_input")
        for target in (HOSTILE, LONG)
    ]
    yield from opened(browser, Report([], studies), tmp_path_factory.mktemp("prompt"))


def drawn(page, name):
    figure = page.locator(f"[data-name={name}]").first
    figure.scroll_into_view_if_needed()
    expect(figure.locator(".panel:visible").last.locator(".main-svg").first).to_be_visible()
    return figure


def saved(figure, button):
    with figure.page.expect_download() as download:
        figure.get_by_text(button).press("Enter")
    return download.value.suggested_filename, download.value.path().read_text("utf-8-sig")


def test_the_first_screen_says_what_happened_and_the_claims_come_later(page):
    for part in "h1", "#done", "#section-1 table", ".story", "[data-name=timeline] .panel":
        expect(page.locator(part).first).to_be_in_viewport(ratio=1)
    expect(page.locator("#done")).to_contain_text(HOSTILE)
    assert page.locator("#section-1 td").all_text_contents()[2:4] == ["0.0%", "100.0%"]
    expect(page.locator("#claims")).not_to_be_in_viewport()
    expect(page.locator("#claims cite")).to_contain_text("Interpreting Arithmetic Reasoning")


def test_each_term_is_explained_once_and_its_first_use_leads_there(page):
    terms = page.locator("dt").all_text_contents()
    assert len(set(terms)) == len(terms)
    assert {"Task", "R", "κ and order", "Band", "Joint effect"} <= set(
        page.locator("#section-1 dt").all_text_contents()
    )
    page.locator("a.term", has_text="joint effect").click()
    expect(page.locator(":target dt")).to_have_text("Joint effect")


def test_the_keyboard_reaches_the_controls_and_they_drive_every_figure(page, run):
    figure = drawn(page, "by-layer")
    expect(page.locator("nav")).to_be_in_viewport()
    page.locator("#task").focus()
    for key in "End", "Tab", "ArrowLeft", "Tab", "Home":  # task two, epoch 2, layer 1
        page.keyboard.press(key)
    stops = {"by-layer": "epoch 2", "controls": "epoch 2", "timeline": "early layer, 1", "changes-two": "epochs 1 to 2"}
    for name, stop in stops.items():
        expect(page.locator(f"[data-name={name}] .stop")).to_contain_text(stop)
    assert page.locator("[data-task=one]:visible, [data-name=heat-one]:visible").count() == 0

    name, svg = saved(figure, "Save SVG")
    assert name.endswith("_focality-by-layer_epoch-2_task-two.svg")
    assert "Task two: R by type" in svg and "Task one" not in svg
    plot = figure.locator(".plot:visible").first
    shown = plot.evaluate("plot => plot.data.find(trace => trace.name == 'operand_operator').y")
    expected = run.by_layer.query("task == 'two' and epoch == 2 and group == 'operand_operator'")["value"]
    assert shown == pytest.approx(expected.tolist(), abs=1e-3)
    name, csv = saved(figure, "Save CSV")
    assert name.endswith("_focality-by-layer.csv")
    table = pd.read_csv(io.StringIO(csv))
    pd.testing.assert_frame_equal(table, run.by_layer, atol=1e-6, check_dtype=False)


def test_a_saved_figure_is_as_shown_after_a_resize_and_in_vectors(page):
    drawn(page, "heat-one")
    page.set_viewport_size({"width": 800, "height": 900})
    figure = drawn(page, "heat-one")
    name, svg = saved(figure, "Save SVG")
    root, box = ElementTree.fromstring(svg), figure.locator(".sheet").bounding_box()
    assert (float(root.get("width")), float(root.get("height"))) == pytest.approx((box["width"], box["height"]), abs=1)
    assert name.endswith("_task-one-focality-by-layer-and-epoch.svg") and "<image" not in svg
    assert HOSTILE in "".join(root.itertext()) and "Layer" in root.itertext()


@pytest.mark.parametrize(("width", "columns"), [(390, 1), (640, 2), (1024, 4)])
def test_panels_wrap_and_nothing_is_off_the_screen(page, width, columns):
    page.set_viewport_size({"width": width, "height": 900})
    lefts = page.locator("[data-name=timeline] .panel").evaluate_all("panels => panels.map(each => each.offsetLeft)")
    assert len(set(lefts)) == columns
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    boxes = page.locator("h4, .plot, .verdict").evaluate_all(
        "all => all.map(each => each.getBoundingClientRect()).map(box => [box.left, box.top, box.right, box.bottom])"
    )
    starts, ends = np.hsplit(np.array(boxes), 2)
    overlaps = (np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts) > 1).all(2)
    assert overlaps.sum() == overlaps.trace() and ends[:, 0].max() <= width and page.locator(".verdict").count()


def test_stages_are_named_above_a_heat_map(page):
    plot = drawn(page, "heat-one").locator(".plot").first
    label, cells = plot.evaluate("""plot => [".annotation-text", ".nsewdrag"].map(
        part => plot.querySelector(part).getBoundingClientRect().toJSON())""")
    assert label["height"] > 0 and label["bottom"] <= cells["top"] + 1


def test_the_dark_theme_has_light_text_curves_and_shading(page):
    plot = drawn(page, "timeline").locator(".plot").first
    page.emulate_media(color_scheme="dark")
    light = re.compile(r"rgb\(2\d\d, 2\d\d, 2\d\d\)")
    expect(page.locator("body")).to_have_css("background-color", re.compile(r"rgb\(\d\d, \d\d, \d\d\)"))
    expect(plot.locator(".xtitle")).to_have_css("fill", light)
    expect(plot.locator(".js-line").last).to_have_css("stroke", light)
    expect(plot.locator(".js-fill").first).to_have_css("fill", light)


def test_printing_draws_every_plot_of_every_task(page):
    page.locator("#task").select_option("two")
    blank, total = page.evaluate("""() => {
        dispatchEvent(new Event("beforeprint"));
        const plots = [...document.querySelectorAll(".plot")];
        const blank = plots.filter(plot => !plot.clientWidth || !plot.querySelector(".trace path"));
        dispatchEvent(new Event("afterprint"));
        return [blank.map(plot => plot.ariaLabel), plots.length];
    }""")
    assert blank == [] and total > 50


def test_a_hover_on_a_curve_or_a_map_names_its_place_and_unit(page):
    figure = drawn(page, "by-layer")
    figure.locator(".point").first.hover(force=True)
    expect(figure.locator(".hovertext")).to_contain_text(re.compile(r"Layer 1.*R: \d.*Prompts: 6"))
    figure = drawn(page, "heat-one")
    figure.locator(".nsewdrag").first.hover(force=True, position={"x": 5, "y": 5})
    expect(figure.locator(".hovertext")).to_contain_text(re.compile(r"Epoch 0.*Layer 3.*R: \d"))


@pytest.fixture
def compared_page(browser, tmp_path):
    models = [synthetic_model(seed, f"{LONG}-{seed}", templates=2, prompts=2) for seed in range(3)]
    yield from opened(browser, Report(models), tmp_path)


def test_a_target_keeps_its_colour_in_its_differences_which_have_a_zero_line(compared_page):
    def colours(figure):
        return figure.locator(".point path").evaluate_all("all => [...new Set(all.map(each => each.style.fill))]")

    first, *others = colours(drawn(compared_page, "accuracy"))
    differences = drawn(compared_page, "differences-one")
    assert colours(differences) == others and first not in others and len(others) == 2
    assert differences.locator(".plot").last.evaluate("plot => plot.layout.shapes.map(each => each.x0)") == [0]


def test_each_set_of_a_prompt_has_its_own_colour(prompt_page):
    lines = drawn(prompt_page, "across-layers").locator(".js-line")
    strokes = lines.evaluate_all("all => all.map(each => each.style.stroke)")
    assert len(set(strokes)) == len(strokes) >= 7


def test_a_prompt_has_any_layer_and_names_its_method(prompt_page):
    figure = drawn(prompt_page, "sentence")
    expect(figure.locator(".subtitle")).to_contain_text("cosine at mlp_input; layer 2")
    links = figure.locator(".plot").first.locator(".ytick")
    expect(links).to_have_text(["+0.75", "−0.5"])
    prompt_page.locator("#layer").press("ArrowLeft")
    expect(links).to_have_text(["+0.25"])
    prompt_page.locator("#layer").press("End")
    assert "“ 8\nNext”" in prompt_page.get_by_text("The model continues").first.inner_text()


def test_a_hover_has_the_whole_name_and_the_unit(prompt_page):
    figure = drawn(prompt_page, "shared-sets")
    figure.locator(".point").last.hover(force=True)
    expect(figure.locator(".hovertext")).to_contain_text(LONG)
    expect(figure.locator(".hovertext")).to_contain_text("Interaction I: -0.5")


def test_a_users_text_stays_text_in_plots_and_spreadsheets(prompt_page):
    for name in "strongest", "across-layers", "concentration", "shapley", "positions":
        drawn(prompt_page, name)
    expect(prompt_page.locator("h1")).to_contain_text(HOSTILE)
    expect(drawn(prompt_page, "shapley").locator(".ytick").first).to_contain_text("</script>")
    assert f"'{HOSTILE}" in set(pd.read_csv(io.StringIO(saved(drawn(prompt_page, "shapley"), "Save CSV")[1]))["word"])
