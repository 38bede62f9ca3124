import json
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch

from focality import Probe, load_run
from focality.probe.method import Method
from focality.runs.tables import Tables
from tests import tiny
from tests.accidents import PACK, contents, kill_at, saving_every_piece, zero
from tests.commands import finish, run, script, train

FEW = "--tasks", "one", "--templates", "*_5", "--count", 2


def analyze(out, *arguments, **options):
    output = run("analyze", *arguments, "--out", out, **options).succeeds()
    return output, {path.stem: pd.read_csv(path) for path in out.glob("*.csv")}


def test_a_run_is_drawn_without_torch(finished, tmp_path):
    output = finish(
        script(
            "analyze.py", finished, "--out", tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1", "PYTHONIOENCODING": "ascii"}
        )
    ).succeeds()
    assert "torch" not in output.split()
    expected = load_run(finished).accuracy.groupby(["task", "epoch"], observed=True)["correct"].mean()
    assert pd.read_csv(tmp_path / "summary.csv")["accuracy"].tolist() == pytest.approx(expected.tolist(), abs=1e-6)
    by_task = pd.read_csv(tmp_path / "accuracy_by_task.csv").set_index("subset")
    assert by_task.loc["all prompts", "value"].tolist() == pytest.approx(expected.tolist(), abs=1e-6)
    assert (by_task.loc["facts never trained on", "high"] > 0).all()


def test_a_checkpoint_anywhere_gives_its_runs_figures_and_is_computed_once(finished, tmp_path):
    checkpoint = shutil.copy(finished / "checkpoints" / "epoch_003.ckpt", tmp_path)
    output, tables = analyze(tmp_path / "out", checkpoint)
    stored = Tables.read(finished / "measurements" / "step_0000011")
    assert "To shorten it" in output
    assert pd.read_parquet(tmp_path / "out" / "focality.parquet")["value"].tolist() == pytest.approx(
        stored.focality["value"].tolist()
    )
    assert tables["accuracy"]["fact_trained"].tolist() == stored.accuracy["fact_trained"].tolist()
    again = "analyze.py", checkpoint, "--out", tmp_path / "out", "--prompt", "2 plus 2 is", "--count", 1
    run("analyze", *again[1:]).succeeds()
    first = contents(tmp_path / "out")
    assert "torch" not in finish(script(*again, env={"PYTHONPROFILEIMPORTTIME": "1"})).succeeds().split()
    assert contents(tmp_path / "out") == first


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_analysis_keeps_its_packs(opt, tmp_path, how):
    arguments, kill = (opt, "--templates", "add_6", "--count", 1), kill_at(PACK, 4, how)
    assert run("analyze", *arguments, before=kill if how == signal.SIGINT else partial(saving_every_piece, kill)).code
    _, resumed = analyze(tmp_path / "out", *arguments, before=kill_at(PACK, 3))  # there are 5 packs
    assert resumed["by_order"].equals(
        analyze(tmp_path / "out", *arguments, "--cache", tmp_path / "other")[1]["by_order"]
    )
    assert len(list((tmp_path / "cache").iterdir())) == len(list((tmp_path / "other").iterdir()))


@pytest.mark.slow
def test_equal_analyses_at_once_and_a_damaged_cache(finished, tmp_path):
    arguments = finished / "checkpoints" / "epoch_001.ckpt", *FEW, "--out", tmp_path / "out"
    with ThreadPoolExecutor() as pool:
        for outcome in list(pool.map(lambda _: run("analyze", *arguments), range(3))):
            outcome.succeeds()
    expected = contents(tmp_path / "out")
    for damage in Path.unlink, partial(os.truncate, length=0), partial(zero, size=16):
        for entry in (tmp_path / "cache").iterdir():
            damage(entry)
        assert "nodes to run" in run("analyze", *arguments).succeeds()
        assert contents(tmp_path / "out") == expected


def test_paths_may_start_at_home(opt, tmp_path):
    (tmp_path / "own.txt").write_text("2 plus 2 is")
    run("analyze", opt, "--out=~/out", "--cache=~/kept", "--prompts=~/own.txt", env={"HOME": str(tmp_path)}).succeeds()
    assert (tmp_path / "out" / "report.html").exists() and any((tmp_path / "kept").iterdir())


def test_an_own_task_is_compared_under_any_name_and_never_with_two_answer_keys(opt, llama, tmp_path):
    task = tmp_path / "mine.yaml"
    task.write_text("templates: [{name: t, formula: a + b, text: '{a} plus {b} is'}]")
    sizes = "tasks.own.held_out=9", "tasks.own.probe_prompts=5"
    train(opt, tmp_path / "run", "curriculum=own", f"tasks.own.file={task}", *sizes).succeeds()
    command = llama, tmp_path / "run", "--tasks", task
    table = analyze(tmp_path / "out", *command)[1]["differences"]
    assert len(table) == 1 + 3 * 6 and set(zip(table["task"], table["prompts"], strict=True)) == {("mine", 5)}
    task.write_text("templates: [{name: t, formula: a + b, text: '{a} [[plus|context]] {b} is'}]")
    output, tables = analyze(tmp_path / "out", *command)
    assert "other roles" in output and tables["differences"]["measure"].tolist() == ["accuracy"]
    task.write_text("templates: [{name: t, formula: a * b, text: '{a} plus {b} is'}]")
    run("analyze", *command, before=kill_at("focality.models.loading:ModelSource.load", 1)).fails_with(
        "formula differs"
    )


def test_a_changed_model_is_not_read_from_the_cache(tmp_path):
    first, second = (analyze(tmp_path / "out", tiny.save(tmp_path / "model", seed=seed), *FEW)[1] for seed in (0, 1))
    assert not first["by_layer"]["value"].equals(second["by_layer"]["value"])


def test_any_mix_of_targets_is_compared_on_prompts_that_none_was_trained_on(finished, opt, llama, tmp_path):
    foreign = tmp_path / "foreign"
    model = tiny.model()
    model.name_or_path = model.config._name_or_path = str(opt)
    tiny.adapted(model).save_pretrained(foreign)
    trained = load_run(finished).samples["prompt"][4]
    (tmp_path / "own.csv").write_text(f"prompt,answer\n{trained},1\n=4+5 is,9\n2 plus 2 is,4\n7 over 7 is,\n")
    targets = finished, finished / "adapters" / "one", foreign, opt, llama
    output, tables = analyze(tmp_path / "out", *targets, "--prompts", tmp_path / "own.csv")
    assert "1 prompts are left out" in output
    assert tables["summary"]["target"].tolist() == ["finished", "finished/one", "foreign", "tiny-opt", "tiny-llama"]
    assert tables["summary"]["operand"].nunique() == 5
    assert tables["summary"]["epoch"].tolist() == [4, 2, 0, 0, 0]
    assert tables["accuracy"]["fact_trained"].isna().all()  # a free prompt states no known fact
    assert set(tables["accuracy"]["prompt"]) == {"'=4+5 is", "2 plus 2 is", "7 over 7 is"}

    _, tables = analyze(tmp_path / "out", finished, llama, "--wandb", env={"WANDB_MODE": "offline"})
    assert tables["by_layer"].groupby(["task", "target"])["prompts"].max().tolist() == [4, 4, 1, 1]
    assert list((tmp_path / "out").glob("wandb/offline-run-*/files/media/plotly/figures/*"))


@pytest.mark.slow
def test_a_checkpoint_stands_for_the_curriculum_that_ends_there(finished, opt, tmp_path):
    train(opt, tmp_path / "plain", "curriculum=one_then_two").succeeds()
    output, tables = analyze(
        tmp_path / "out", finished / "checkpoints" / "epoch_003.ckpt", tmp_path / "plain", finished
    )
    largest = tables["differences"].groupby("target")["value"].agg(lambda values: values.abs().max())
    assert largest["plain"] < 1e-5 and largest["finished"] > 1e-3
    assert "Difference from finished/epoch_003" in output


def test_prompts_without_answers_and_answers_without_a_probe(opt, tmp_path):
    (tmp_path / "own.txt").write_text("2 and 2 is\n3+4=\n")
    output, tables = analyze(tmp_path / "out", opt, "--prompts", tmp_path / "own.txt")
    table = tables["summary"]
    assert "no accuracy" in output and "1 of the 2 prompts of task prompts, such as '2 and 2 is'" in output
    assert tables["by_layer"].groupby("group")["prompts"].max()[["operand", "context_free"]].tolist() == [2, 1]
    assert table["operand"].notna().all() and "accuracy" not in table.dropna(axis=1)
    table = analyze(tmp_path / "out", opt, "--count", 0)[1]["accuracy"]
    assert table.groupby("task").size().to_dict() == {"one": 480, "two": 145}


def test_an_adapter_whose_base_model_has_moved(tmp_path, llama):
    model = tiny.model()
    model.name_or_path = model.config._name_or_path = str(tiny.save(tmp_path / "base"))
    tiny.adapted(model).save_pretrained(tmp_path / "adapter")
    run("analyze", tmp_path / "adapter", *FEW, "--base-model", llama).fails_with("does not fit")
    before = analyze(tmp_path / "out", tmp_path / "adapter", *FEW)[1]["by_layer"]
    moved = (tmp_path / "base").rename(tmp_path / "moved")
    run("analyze", tmp_path / "adapter", *FEW).fails_with("--base-model")
    assert before.equals(analyze(tmp_path / "out", tmp_path / "adapter", *FEW, "--base-model", moved)[1]["by_layer"])


def test_one_prompt_shows_its_strongest_interactions(opt, tmp_path):
    prompt = "[bold]What is 4 times 2? It is"
    output, tables = analyze(tmp_path, opt, "--prompt", prompt, "--layer", 2, "--tap", "residual", "--mask", "mean")
    [game] = Probe(tiny.model(), tiny.tokenizer(), "residual", mask="mean")([prompt])
    assert prompt in output and "operand: 4 · 2\n" in output and set(tables) == {"routes", "rules", "rules_by_order"}
    for found in game.top(10, layer=2):
        assert f"{found.effect:+.4f}  {found.type:<16}  {' · '.join(found.words)}" in output


def test_a_prompt_is_followed_through_a_runs_stages(finished, tmp_path):
    output, _ = analyze(tmp_path, finished, "--prompt", "2 plus 2 is")
    assert re.findall(r"finished, epoch (\d) continues", output) == ["0", "2", "3", "4"]
    assert 'data-name="shared-sets"' in (tmp_path / "report.html").read_text()


def test_other_methods_and_rounding_noise(finished, llama, tmp_path):
    _, tables = analyze(tmp_path / "out", finished, llama, *FEW[:3], "add_5,mul_5", "--sensitivity", "--noise")
    table = tables["sensitivity"]
    # The run, the model, and the claim across them. " _" is two tokens for the tiny Llama.
    assert table.groupby("target")["method"].nunique().tolist() == [11, 11, 11]
    by_method = table[table["claim"].str.startswith("1.") & (table["target"] == "finished")].set_index("method")[
        "value"
    ]
    assert by_method[str(Method())] == pytest.approx(tables["findings"]["value"][0], abs=1e-4)
    _, other = analyze(tmp_path / "other", finished, *FEW[:3], "add_5,mul_5", "--score", "projection", "--mask", "zero")
    assert by_method[str(Method(score="projection", mask="zero"))] == pytest.approx(
        other["findings"]["value"][0], abs=1e-4
    )
    assert tables["noise"]["error of κ"].between(1e-7, 0.01).all()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_bad_target_gets_one_line_that_names_it(finished, opt, tmp_path):
    good = finished / "checkpoints" / "epoch_001.ckpt"
    content = torch.load(good)
    (tmp_path / "cut.ckpt").write_bytes(good.read_bytes()[:9000])
    torch.save({"state_dict": {}}, tmp_path / "foreign.ckpt")
    torch.save(content | {"moment": Trap(tmp_path / "sprung")}, tmp_path / "trap.ckpt")
    torch.save(content | {"about": json.dumps(json.loads(content["about"]) | {"format": 3})}, tmp_path / "newer.ckpt")
    (tmp_path / "empty").mkdir()
    for name, source, file in (
        ("run", finished, "samples.parquet"),
        ("adapter", finished / "adapters" / "one", "adapter_model.safetensors"),
        ("model", opt, "model.safetensors"),
    ):
        os.truncate(shutil.copytree(source, tmp_path / name, ignore=shutil.ignore_patterns("wandb")) / file, 500)
    causes = {
        "missing.ckpt": "no checkpoint",
        "missing": "no file or folder",
        "cut.ckpt": "cut off",
        "foreign.ckpt": "not a focality checkpoint",
        "trap.ckpt": "not a focality checkpoint",
        "newer.ckpt": "Upgrade",
        "empty": "not a run",
        "run": "cut off",
        "adapter": "cut off",
        "model": "Cannot load the weights",
    }
    for name, cause in causes.items():
        run("analyze", tmp_path / name, *FEW).fails_with(str(tmp_path / name), cause)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--prompt", ""], "no words"),
        (["--prompt", "1 " * 21], "21 players"),
        (["--prompt", "a b c", "--budget", 7], "a budget from 8"),
        (["--sample", 3], "goes with --prompts"),
        (["--prompt", "a", "--layer", 4], "no layer 4"),
        (["--tasks", "four"], "Unknown task"),
        (["--templates", "add_9"], "No template matches"),
        (["--count", 99], "only 81 valid"),
        (["--score", "dot"], "Unknown score"),
        (["--out", "/dev/null/out"], "Cannot write"),
    ],
)
def test_bad_options(opt, options, cause):
    run("analyze", opt, *options).fails_with(cause)


def test_a_users_own_files_are_not_overwritten(finished, tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    run("analyze", finished, "--out", tmp_path).fails_with("summary.csv", "overwritten")
    assert (tmp_path / "summary.csv").read_text() == "mine"
    run("analyze", finished / "adapters" / "one", "--out", finished).fails_with("report.html", "overwritten")


def test_an_analysis_replaces_only_what_an_analysis_wrote(finished, opt, tmp_path):
    out = tmp_path / "out"
    assert "differences" in analyze(out, finished, opt)[1]
    (out / "noise.csv").write_text("mine")
    (out / "compared.csv").write_text("edited")
    assert "differences" not in analyze(out, finished)[1]
    assert [(out / name).read_text() for name in ("noise.csv", "compared.csv")] == ["mine", "edited"]
    before = contents(out)
    run("analyze", finished, "--noise", "--out", out).fails_with("noise.csv", "overwritten")
    assert contents(out) == before
    assert run("analyze", finished, *FEW, "--out", out, before=kill_at("pathlib:Path.replace", 5)).code
    analyze(out, finished)
    assert before.items() <= contents(out).items()
