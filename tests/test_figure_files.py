"""Figures for a paper, from Python and from the command."""

import re
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from focality import InputError
from focality.cli.figures import app
from focality.report.page import Report
from focality.report.prompt_figures import PromptStudy
from tests.synthetic import changed, curves_of, game_of, synthetic_model, synthetic_run

NAME = r"../$x$ <b> & 50%\_"


@pytest.fixture(scope="module")
def report():
    game = game_of((NAME, "times"), ("operand", "operator"), {0b01: 0.2}, {0b11: 0.75})
    studies = [PromptStudy(target, "4 times", " 8", game, 2) for target in "ab"]
    return Report([curves_of(changed(synthetic_run(0, templates=3, prompts=2), NAME))], studies)


@pytest.fixture(scope="module")
def page(report, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "report.html"
    report.write(path)
    return path


def texts(svg):
    return " ".join(text.strip() for text in ElementTree.parse(svg).getroot().itertext() if text.strip())


def command(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)])


def test_files_are_vectors_of_a_columns_width_that_say_what_they_show(report, tmp_path):
    pdf, svg = report.save_figures(tmp_path, "by-template-one")
    assert svg == tmp_path / "synthetic-x-b-50_task-one-accuracy-by-template-and-epoch.svg"
    assert all(words in texts(svg) for words in (NAME, "accuracy by template", "Epoch", "t2"))
    assert "<image" not in svg.read_text()
    content = pdf.read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", content)[1]) == 3.25 * 72
    assert b"/Subtype /Image" not in content and b"/Type3" not in content


def test_the_command_and_python_draw_the_chosen_task_and_epoch_alike(report, page, tmp_path):
    result = command(page.parent, "by-layer", "--task", "two", "--epoch", 1, "--formats", "svg", "--out", tmp_path)
    assert result.exit_code == 0, result.output
    [svg] = tmp_path.iterdir()
    assert svg.name.endswith("_focality-by-layer_task-two_epoch-1.svg")
    assert "epoch 1" in texts(svg) and "operand_operator" in texts(svg) and "Task one" not in texts(svg)
    # The same bytes are not in the way, and other bytes are.
    assert report.save_figures(tmp_path, "by-layer", formats="svg", task="two", epoch=1) == [svg]
    svg.write_text("edited by hand")
    with pytest.raises(InputError, match="--overwrite"):
        report.save_figures(tmp_path, "by-layer", formats="svg", task="two", epoch=1)
    assert svg.read_text() == "edited by hand"


def test_an_epoch_picks_the_stage_that_led_to_it(page):
    for epoch, stage in enumerate(["one", "one", "two", "again"]):
        assert f"_stage-{stage}-epochs" in command(page, "changes-one", "--epoch", epoch, "--list").output


def test_no_earlier_part_of_a_figure_is_left_beside_it(report, tmp_path):
    [whole] = report.save_figures(tmp_path, "by-template-one", formats="svg")
    part, mine = whole.with_stem(f"{whole.stem}_part-2"), whole.with_stem(f"{whole.stem}_mine")
    part.touch(), mine.touch()
    with pytest.raises(InputError, match="_part-2"):
        report.save_figures(tmp_path, "by-template-one", formats="svg")
    report.save_figures(tmp_path, "by-template-one", formats="svg", overwrite=True)
    assert set(tmp_path.iterdir()) == {whole, mine}


def test_bars_marks_and_sentences_are_drawn(report, tmp_path):
    figures = {figure.name: figure for figure in report.figures()}
    expected = {"sentence": "+0.2", "shared-sets": "2: b", "accuracy": "most common answer"}
    for name, words in expected.items():
        figures[name].save(tmp_path / f"{name}.svg", layer=None if name == "accuracy" else 1)
        assert words in texts(tmp_path / f"{name}.svg")


@pytest.mark.filterwarnings("error:constrained_layout")
def test_one_bar_above_curves_keeps_room_for_its_axis(tmp_path):
    Report([synthetic_model(0, "a", templates=2)]).save_figures(tmp_path, "overview", formats="svg", task="one")


def test_every_figure_has_its_own_file_name(report, page):
    files = [line.split()[1] for line in command(page, "--list").output.splitlines()]
    assert len(set(files)) == len(report.figures()) and all(re.fullmatch(r"[a-z0-9_-]+", name) for name in files)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["timelime"], "timeline"),
        (["by-layer", "--epoch", 7], "Choose from: 0, 1, 2, 3"),
        (["timeline", "--layer", 4], "The last is 3"),
        (["heat-one", "--epoch", 1], "choice of epoch"),
        (["--task", "three"], "three"),
        (["--formats", "png"], "png"),
        (["--width", 240], "inches"),
    ],
)
def test_a_bad_choice_is_refused_before_anything_is_written(page, tmp_path, arguments, message):
    result = command(page, *arguments, "--out", tmp_path)
    assert result.exit_code and message in result.output and not any(tmp_path.iterdir())


def test_a_cut_off_report_and_a_missing_extra_are_named(page, tmp_path, monkeypatch):
    (tmp_path / "report.html").write_bytes(page.read_bytes()[:-1000])
    assert "not a whole report" in command(tmp_path).output
    monkeypatch.setattr("focality.report.figure_files.find_spec", lambda _: None)
    assert "pip install matplotlib" in command(page).output
