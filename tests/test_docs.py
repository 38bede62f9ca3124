"""The manual's examples and links."""

import re

import pytest

from focality.runs.dotted_keys import flatten
from focality.training.live_report import LiveReport
from tests.commands import ROOT, run
from tests.test_train_command import settings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_python_examples_run(opt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    code = (
        "\n".join(blocks("python.md", "python"))
        .replace("distilbert/distilgpt2", str(opt))
        .replace("layer=6", "layer=3")
    )
    exec(code, names := {})
    assert names["callback"].tables.accuracy["epoch"].tolist() == [0, 1]
    assert len(names["figures"]) > 3 and len(list(tmp_path.glob("**/*.pdf"))) == 2


def test_the_examples_for_other_trainers_run(opt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LiveReport, "draw", lambda *_: None)
    exec("\n".join(blocks("timelines.md", "python")).replace("distilbert/distilgpt2", str(opt)), names := {})
    assert [moment.epoch for moment in names["run"].moments] == [0, 1, 2]
    assert len(names["after"]) == 8


def test_the_examples_for_long_prompts_run(opt):
    exec("\n".join(blocks("long_prompts.md", "python")).replace("distilbert/distilgpt2", str(opt)), names := {})
    assert (len(names["x"].words), len(names["words"]), names["scores"].shape) == (6, 15, (3, 100))


def test_the_yaml_examples_run(opt, tmp_path):
    (tmp_path / "curriculum").mkdir()
    (tmp_path / "curriculum" / "sandwich.yaml").write_text(blocks("settings.md", "yaml")[0])
    (tmp_path / "suma.yaml").write_text(blocks("tasks.md", "yaml")[0])
    common = "experiment=smoke", f"model.name={opt}"
    assert "Epoch 3 of 3 (both)" in run("train", *common, "curriculum=sandwich", "--config-dir", tmp_path).succeeds()
    assert "own" in run("train", *common, "curriculum=own", f"tasks.own.file={tmp_path / 'suma.yaml'}").succeeds()


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "settings.md").read_text()
    documented = set()
    for row in re.findall(r"^\| (`.*?) \|", page.partition("## Keys")[2], re.MULTILINE):
        first, *others = re.findall("`(.*?)`", row)  # in "`lora.rank`, `.alpha`", the second is lora.alpha
        documented |= {first, *(first.rpartition(".")[0] + name if name[0] == "." else name for name in others)}
    keys = {re.sub(r"^tasks\.\w+", "tasks.NAME", key) for key in flatten(settings().model_dump())}
    assert documented == {key for key in keys if not key.startswith("curriculum")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
