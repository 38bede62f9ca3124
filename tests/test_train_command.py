import json
import re
import select
import shutil
import socket
import subprocess
import sys
from functools import partial

import hydra
import numpy as np
import pandas as pd
import peft
import pytest
import torch
from omegaconf import OmegaConf
from transformers import AutoModelForCausalLM

from benchmarks.generation import generate
from focality import Probe, load_run
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from focality.training.dashboard import workspace
from focality.training.samples import draw_samples, selections_of
from focality.training.settings import Settings
from tests import commands, tiny
from tests.accidents import STEP, kill_at
from tests.commands import ROOT, SMALL, run, train


def settings(*overrides):
    with hydra.initialize_config_module("focality.configs", version_base="1.3"):
        return Settings.model_validate(OmegaConf.to_container(hydra.compose("train", list(overrides)), resolve=True))


def test_the_default_is_the_papers_recipe():
    recipe = settings("curriculum=recovery")
    assert (recipe.model.name, recipe.optimizer.learning_rate) == ("facebook/opt-1.3b", 8e-4)
    assert (recipe.lora.rank, recipe.lora.alpha, recipe.lora.dropout) == (8, 32, 0.05)
    assert [(stage.epochs, stage.batch_size) for stage in recipe.curriculum.stages] == [(10, 16), (20, 32), (5, 16)]
    assert [[len(part) for part in s.problems()] for s in selections_of(recipe)] == [[480, 480], [145, 145]]
    samples = dict(list(draw_samples(recipe, selections_of(recipe)).groupby("stage", observed=True)["prompt"]))
    assert [len(prompts) for prompts in samples.values()] == [3500, 29000, 1750]
    assert set(samples["recovery"]) < set(samples["one"])


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("configs/[cem]*/*.yaml")), ids=lambda path: f"{path.parent.name}={path.stem}"
)
def test_every_shipped_option_gives_samples_that_are_not_held_out(path):
    chosen = {"experiment": "smoke", path.parent.name: path.stem}
    recipe = settings(*map("=".join, chosen.items()), *["tasks.own.file=stories"] * (path.stem == "own"))
    selections = selections_of(recipe)
    samples = draw_samples(recipe, selections)
    assert samples["stage"].unique().tolist() == [stage.name for stage in recipe.curriculum.stages]
    assert not set(samples["prompt"]) & {problem.text for s in selections for problem in s.problems()[0]}


def test_the_tables(finished):
    found = load_run(finished)
    assert list(found.accuracy)[:9] == [
        "stage",
        "epoch",
        "step",
        "task",
        "template",
        "prompt",
        "answer",
        "prediction",
        "correct",
    ]
    assert list(found.focality)[:9] == [
        "stage",
        "epoch",
        "step",
        "task",
        "template",
        "prompt",
        "layer",
        "group",
        "value",
    ]
    moments = [["one", 0, 0], ["one", 1, 4], ["one", 2, 8], ["two", 3, 11], ["recovery", 4, 13]]
    for table, sizes in (found.accuracy, {48, 29}), (found.focality, {4 * 3 * 11, 3 * 15}):
        assert table[["stage", "epoch", "step"]].drop_duplicates().to_numpy().tolist() == moments
        assert set(table.groupby(["epoch", "task"]).size()) == sizes
        assert table["epoch"].dtype == int and table["prompt"].dtype == "category"
    assert found.samples.groupby("stage", observed=True).size().to_dict() == {"one": 50, "two": 70, "recovery": 25}
    assert (found.about.versions["peft"], found.about.mask_token) == (peft.__version__, "</s>")


def test_the_stored_answers_are_the_stock_models_and_are_graded_by_their_number(opt, tmp_path):
    """It trains long enough on one template to get some answers right."""
    (tmp_path / "task.yaml").write_text("templates: [{name: t, formula: a / b, text: 'The ratio of {a} and {b} is'}]")
    task = f"tasks.own.file={tmp_path / 'task.yaml'}", "tasks.own.held_out=12", "tasks.own.epochs=1", "probe.tasks=[]"
    sizes = "tasks.own.samples=400", "tasks.own.batch_size=4", "lora.targets=[q_proj,v_proj,fc1,fc2]"
    train(opt, tmp_path / "run", "curriculum=own", "data.max_operand=100", *task, *sizes).succeeds()
    rows = load_run(tmp_path / "run").accuracy.query("epoch == 1 and task == 'own'")
    model = peft.PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(opt), tmp_path / "run" / "adapters" / "own"
    )
    assert rows["continuation"].tolist() == generate(model, tiny.tokenizer(), list(rows["prompt"]), 12)
    operands = [list(map(int, re.findall(r"\d+", prompt))) for prompt in rows["prompt"]]
    expected = [
        re.findall(r"\d+", text)[:1] == [str(a // b)]
        for text, (a, b) in zip(rows["continuation"], operands, strict=True)
    ]
    assert rows["correct"].tolist() == expected and 0 < sum(expected) < len(expected)


@pytest.mark.slow
def test_other_loggers_get_what_wandb_does_and_keep_it_through_a_resume(opt, tmp_path):
    command = opt, tmp_path, "curriculum=recovery", "probe.every_n_steps=3", "loggers=[csv,tensorboard]", "requeue=true"
    train(*command, before=kill_at(STEP, 9))
    train(*command).succeeds()
    logged = pd.concat(pd.read_csv(path) for path in sorted(tmp_path.glob("csv/version_[01]/metrics.csv")))
    measured, stored = logged.dropna(subset="accuracy/one"), load_run(tmp_path).focality
    late = (
        stored.query("task == 'one' and layer == 3 and group == 'operand'").groupby(["step", "epoch"])["value"].mean()
    )
    epochs = {0: 0, 3: 0.75, 4: 1, 6: 1.5, 8: 2, 9: 2 + 1 / 3, 11: 3, 12: 3.5, 13: 4}
    assert dict(late.index.tolist()) == epochs
    assert dict(zip(measured["step"], measured["epoch"], strict=True)) == pytest.approx(epochs)
    assert measured["focality/one/late/operand"].tolist() == pytest.approx(late.tolist())
    steps = logged.dropna(subset="train/loss")
    assert steps["step"].tolist() == [3, 7, 9, 10, 12]  # Lightning gives a step's loss the number of steps before it
    assert steps["epoch"].tolist() == pytest.approx([1, 2, 2 + 2 / 3, 3, 4])
    events = b"".join(path.read_bytes() for path in tmp_path.glob("tensorboard/version_1/events*"))
    assert b"accuracy/one" in events and b"train/loss" in events


def test_an_explicit_revision_is_asked_for_and_recorded(opt, tmp_path):
    """A hub cache with two commits of one model, read offline."""
    repository = tmp_path / "hub" / "models--someone--tiny"
    (repository / "refs").mkdir(parents=True)
    for seed, (name, commit) in enumerate({"early": "a" * 40, "main": "b" * 40}.items()):
        tiny.save(repository / "snapshots" / commit, seed=seed)
        (repository / "refs" / name).write_text(commit)
    offline = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    arguments = (
        *SMALL,
        "curriculum=one",
        "model.name=someone/tiny",
        "model.revision=early",
        f"output_dir={tmp_path / 'hub-run'}",
    )
    commands.finish(commands.script("train.py", *arguments, env=offline)).succeeds()
    assert load_run(tmp_path / "hub-run").about.revision == "a" * 40
    train(opt, tmp_path / "run", "curriculum=one").succeeds()
    commands.assert_same_run(tmp_path / "hub-run", tmp_path / "run")
    assert load_run(tmp_path / "hub-run").about.model_files == load_run(tmp_path / "run").about.model_files


def test_plain_peft_loads_a_stages_adapter_and_it_gives_the_stored_focality(finished, opt):
    model = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(opt), finished / "adapters" / "two")
    rows = load_run(finished).focality.query("template == 'two_1' and group == 'operator'")
    [game] = Probe(model, tiny.tokenizer())(rows["prompt"].unique())
    by_epoch = rows["value"].to_numpy().reshape(5, 3)
    assert np.isclose(by_epoch, game.focality_by_type()["operator"], atol=1e-4).all(1).tolist() == [
        False,
        False,
        False,
        True,
        False,
    ]


def test_checkpoints_hold_only_the_adapter_as_plain_values(finished, opt):
    paths = sorted(finished.glob("checkpoints/*"))
    assert [path.name for path in paths] == [f"epoch_00{epoch}.ckpt" for epoch in range(1, 5)]
    content = torch.load(paths[2], weights_only=True)
    assert len(content["state_dict"]) == 12 and all("lora_" in name for name in content["state_dict"])
    assert json.loads(content["about"])["model"] == str(opt)
    assert content["optimizer"]["state"][0]["step"] == 3  # the second stage has its own optimizer


def test_wandb_has_every_key_of_the_dashboard_on_the_epoch_axis(finished):
    records = commands.wandb_records(finished)
    rows = [record["history"]["item"] for record in records if "history" in record]
    assert all("epoch" in row for row in rows)
    assert any(record.get("metric", {}).get("step_metric") == "epoch" for record in records)
    assert any("exit" in record for record in records)
    assert any("learning_rate" in str(record.get("config")) for record in records)
    panels = [panel for section in workspace("entity", "project").sections for panel in section.panels]
    keys = {getattr(key, "name", key) for panel in panels for key in getattr(panel, "y", None) or panel.media_keys}
    assert len(keys) == 4 * (2 + 2 * 3 * 7) + 2 + 1 + 7 + 3  # a mean has two bounds and a count
    assert panels[0].media_keys == ["figures/timeline"]
    assert {panel.range_y for panel in panels if (panel.title or "").startswith("R of")} == {(0, 2)}
    for key in (key for key in keys if not re.match("(low|high)/.*/two", key)):  # its one prompt has no interval
        epochs = {row["epoch"] for row in rows if key in row or f"{key}.path" in row}
        assert epochs >= set(range(1 if key.startswith("train/") else 0, 5)), key
    found = load_run(finished)
    measured = [row for row in rows if "accuracy/one" in row]
    assert [row["stage"] for row in measured] == [1, 1, 1, 2, 3]
    assert [row["accuracy/one"] for row in measured] == pytest.approx(
        found.accuracy.query("task == 'one'").groupby("epoch")["correct"].mean().tolist()
    )
    late = found.focality.query("task == 'one' and layer == 3 and group == 'operand'").groupby("epoch")["value"].mean()
    assert [row["focality/one/late/operand"] for row in measured] == pytest.approx(late.tolist())


def test_without_credentials_it_is_offline_and_says_how_to_sync(opt, tmp_path):
    env = {"HOME": str(tmp_path), "NETRC": str(tmp_path / "none"), "NO_PROXY": "127.0.0.1"}
    settings = *commands.SMALL, f"model.name={opt}", f"output_dir={tmp_path}/run", "curriculum=one", "probe.tasks=[]"
    with socket.create_server(("127.0.0.1", 0)) as server:
        env["WANDB_BASE_URL"] = f"http://127.0.0.1:{server.getsockname()[1]}"
        env |= dict.fromkeys(["WANDB_MODE", "WANDB_API_KEY", "WANDB_ERROR_REPORTING"])
        output = commands.finish(commands.script("train.py", *settings, env=env)).succeeds()
        assert not select.select([server], [], [], 0)[0], "it has contacted W&B"
    assert "wandb sync" in output and "wandb leet" in output
    assert load_run(tmp_path / "run").focality.empty


def _mock_wandb(note):
    """The online start is noted and fails, and so does every attempt to log."""
    import wandb

    def init(mode, real=wandb.init, **options):
        if mode == "online":
            note.write_text(options["id"])
            raise wandb.errors.CommError("no server")
        started = real(mode=mode, **options)
        started.log = None
        return started

    wandb.init = init


def test_with_credentials_it_goes_online_survives_failures_and_writes_no_key(opt, tmp_path):
    key, folder = "5ec2e7" * 6 + "abcd", tmp_path / "run"
    env = {
        "WANDB_MODE": None,
        "WANDB_API_KEY": key,
        "HF_TOKEN": key,
        "WANDB_BASE_URL": "http://127.0.0.1:1",
        "HOME": str(tmp_path),
    }
    assert (
        "W&B failed"
        in train(opt, folder, "curriculum=one", env=env, before=partial(_mock_wandb, tmp_path / "id")).succeeds()
    )
    assert (
        load_run(folder).accuracy["epoch"].max() == 2
        and (tmp_path / "id").read_text() == load_run(folder).about.wandb_id
    )
    assert [path for path in folder.rglob("*") if path.is_file() and key.encode() in path.read_bytes()] == []


def test_starting_from_an_adapter_learns_on_and_inherits_its_samples(finished, opt, tmp_path):
    start = f"lora.start_from={finished / 'adapters' / 'recovery'}"
    train(opt, tmp_path, start, "curriculum=two", "data.max_operand=9", "probe.every_n_steps=2").succeeds()
    before, after = load_run(finished), load_run(tmp_path)
    assert after.focality["epoch"].unique().tolist() == [0, 2 / 3, 1]
    values = [
        found.focality.query(f"epoch == {epoch}")["value"].to_numpy()
        for found, epoch in ((before, 4), (after, 0), (after, 1))
    ]
    assert values[1] == pytest.approx(values[0]) and values[2] != pytest.approx(values[0], abs=1e-3)
    assert set(before.samples["prompt"]) < set(after.samples["prompt"])


def test_an_own_task_with_another_method(llama, tmp_path):
    method = "probe.score=log_odds", "probe.mask=zero"
    train(
        llama, tmp_path, "curriculum=own", "tasks.own.file=three", "tasks.own.probe_templates=three_1", *method
    ).succeeds()
    table = load_run(tmp_path).focality
    assert table[["task", "layer", "tap", "score", "mask"]].drop_duplicates().to_numpy().tolist() == [
        ["own", 1, "output", "log_odds", "zero"]
    ]


@pytest.mark.slow
def test_a_sweep_gives_separate_folders_and_wandb_runs(opt, tmp_path):
    sweep = "curriculum=one,mixed", "seed=0,1", "wandb.mode=offline", "probe.tasks=[]"
    assert (
        "outputs/sweep-"
        in run("train", "--multirun", *SMALL, f"model.name={opt}", *sweep[2:], "curriculum=one").succeeds()
    )
    run("train", "--multirun", *SMALL, f"model.name={opt}", f"output_dir={tmp_path}", *sweep).succeeds()
    folders = sorted(path.parent for path in tmp_path.glob("*/*/run.json"))
    assert [folder.name for folder in folders] == ["0-one-seed0", "1-one-seed1", "2-mixed-seed0", "3-mixed-seed1"]
    assert len({path.name for folder in folders for path in folder.glob("wandb/offline-run-*/*.wandb")}) == 4
    run("analyze", folders[0].parent, "--out", tmp_path / "out").succeeds()
    assert "2 seeds of 2-mixed-seed0" in (tmp_path / "out" / "report.html").read_text("utf-8")
    first, second = map(load_run, folders[:2])
    assert list(first.accuracy["prompt"]) == list(second.accuracy["prompt"])
    assert list(first.samples["prompt"]) != list(second.samples["prompt"])


def test_the_slurm_launcher_asks_for_a_task_a_device_and_requeues():
    overrides = ["hydra/launcher=slurm", "trainer.devices=4", "trainer.num_nodes=2"]
    with hydra.initialize_config_module("focality.configs", version_base="1.3"):
        config = hydra.compose("train", overrides, return_hydra_config=True)
    launcher = config.hydra.launcher
    assert launcher._target_.endswith("SlurmLauncher") and launcher.max_num_timeout
    assert (launcher.nodes, launcher.tasks_per_node, launcher.gpus_per_node) == (2, 4, 4)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("lora.rnak=4", "lora.rnak"),
        ("+lora.rnak=4", "lora.rnak"),
        ("lora.dropout=1.5", "lora.dropout"),
        ("seed=[", "--help"),
        ("seed=${nothing}", "nothing"),
        ("curriculum=three", "one_then_two"),
        ("curriculum=own", "tasks.own.file"),
        ("model=gpt-9", "model.name="),
        ("tasks.own.file=three", "curriculum=own"),
        ("model.name=./no/such/folder", "no/such/folder"),
        ("tasks.one.samples=999999", "tasks.one.samples"),
        ("tasks.one.held_out=30", "only 23 valid"),
        ("tasks.one.probe_prompts=3", "only 2 are held out"),
        ("tasks.two.probe_templates=[add_1]", "No template matches"),
        ("probe.tap=mlp", "Unknown tap"),
        ("probe.tasks=[three]", "'three'"),
        ("probe.mask=qqq", "Name one token"),
        ("lora.targets=[nothing]", "lora.targets"),
        ("lora.targets=[q_proj,vproj]", "no module 'vproj'"),
        ("lora.targets=[embed_positions]", "cannot be put on 'embed_positions'"),
        ("lora.targets=[self_attn]", "cannot be put on 'self_attn'"),
        ("loggers=[comet]", "loggers"),
        ("trainer.devices=99 trainer.accelerator=cuda", "CUDA devices"),
        ("trainer.devices=2 --multirun", "hydra/launcher=slurm"),
        ("hydra/launcher=slurm --multirun", "needs a SLURM cluster"),
        ("output_dir=/dev/null/run", "Cannot write"),
        ("resume=nowhere", "not a run folder"),
    ],
)
def test_bad_settings(opt, tmp_path, override, cause):
    train(opt, tmp_path / "run", *override.split(), env={"PATH": ""}).fails_with(cause)
    assert not RunFolder(tmp_path / "run").exists()


def test_bad_files(opt, llama, finished, tmp_path):
    (tmp_path / "curriculum").mkdir()
    (tmp_path / "curriculum" / "broken.yaml").write_text("stages: [")
    train(opt, tmp_path / "run", "curriculum=broken", "--config-dir", tmp_path).fails_with("broken.yaml")
    (tmp_path / "curriculum" / "deep.yaml").write_text("stages: " + "[" * 400 + "]" * 400)
    train(opt, tmp_path / "run", "curriculum=deep", "--config-dir", tmp_path).fails_with("nested")
    (tmp_path / "deep.yaml").write_text("templates: " + "[" * 400 + "]" * 400)
    train(opt, tmp_path / "run", "curriculum=own", f"tasks.own.file={tmp_path / 'deep.yaml'}").fails_with(
        "over 20 deep"
    )
    train(llama, tmp_path / "run", f"lora.start_from={finished / 'adapters' / 'one'}").fails_with(
        "trained on", "tiny-opt"
    )
    start = f"lora.start_from={finished / 'checkpoints' / 'epoch_001.ckpt'}"
    train(opt, tmp_path / "run", start, "lora.rank=4").fails_with("Add lora.rank=8")
    other = shutil.copytree(opt, tmp_path / "other", ignore=shutil.ignore_patterns("tokenizer*"))
    train(other, tmp_path / "run").fails_with("tokenizer")
    (other / "config.json").write_text('{"model_type": "vit"}')
    train(other, tmp_path / "run").fails_with("not a causal language model")


def test_an_existing_run_is_never_overwritten(finished, opt):
    before = finished.joinpath("run.json").read_bytes()
    train(opt, finished).fails_with("already holds a run", "resume=")
    assert finished.joinpath("run.json").read_bytes() == before


def _slow_machine_without_memory():
    from focality.measure import cost
    from focality.models import loading

    cost.matmul_rate = lambda _: 1e3
    loading.ModelSource.load = lambda *_, **__: torch.empty(2**60, dtype=torch.uint8)


def test_a_long_run_names_the_quick_one_and_lack_of_memory_names_a_setting(opt, tmp_path):
    outcome = train(opt, tmp_path, "trainer.accelerator=cpu", before=_slow_machine_without_memory)
    outcome.fails_with("out of memory", "trainer.accumulate_grad_batches")
    assert "very long" in outcome.output and "experiment=quick" in outcome.output


@pytest.mark.parametrize("script", ["train.py", "analyze.py"])
def test_help_imports_nothing_slow(script):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / script, "--help"], capture_output=True, text=True, check=True
    )
    assert "experiment=quick" in result.stdout or "--prompt" in result.stdout
    assert not {"torch", "pandas", "numpy"} & set(result.stderr.split())


def test_a_checkpoint_names_its_moment(finished):
    assert Checkpoint.read(finished / "checkpoints" / "epoch_003.ckpt").moment == ("two", 3, 11)
