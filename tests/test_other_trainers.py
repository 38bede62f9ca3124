"""The callbacks in other people's trainers, and the run folder that they write."""

import os
import shutil

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import focality
from focality.models.adapters import with_lora
from focality.training.curriculum import Curriculum, Stage
from focality.training.live_report import LiveReport
from tests import tiny, trainers
from tests.commands import ROOT, finish, run, script, wandb_records
from tests.test_timelines import assert_measures

PROBLEMS = focality.held_out("one", 1, ["add_5"])


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(LiveReport, "draw", lambda *_: None)


def probe(folder, problems=PROBLEMS, **options):
    return focality.TrainerProbe(problems, tiny.tokenizer(), output_dir=folder, **options)


def steps(folder):
    return focality.load_run(folder).accuracy[["epoch", "step"]].to_numpy().tolist()


def assert_same_tables(first, second):
    for name in "accuracy", "effects", "focality":
        pd.testing.assert_frame_equal(*(getattr(focality.load_run(folder), name) for folder in (first, second)))


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize("make", [trainers.trainer, trainers.sft_trainer], ids=["Trainer", "SFTTrainer"])
def test_training_is_bit_equal_with_the_probe_and_after_a_resume(opt, tmp_path, make, lora):
    plain = trainers.trained(make(opt, tmp_path / "plain", lora=lora))
    callback = probe(tmp_path / "run", every_n_steps=4)
    watched = trainers.trained(make(opt, tmp_path / "job", callback, lora=lora))
    torch.testing.assert_close(watched.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)
    assert steps(tmp_path / "run") == [[0, 0], [1, 3], [4 / 3, 4], [2, 6]]
    assert callback.route.path == "tree"
    last = focality.load_run(tmp_path / "run").focality.query("step == 6")
    assert_measures(last, tmp_path / "job" / "checkpoint-6")

    shutil.copytree(tmp_path / "run", tmp_path / "again")
    again = make(opt, tmp_path / "job", probe(tmp_path / "again", every_n_steps=4), lora=lora)
    again.train(resume_from_checkpoint=tmp_path / "job" / "checkpoint-2")
    torch.testing.assert_close(again.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)
    assert_same_tables(tmp_path / "run", tmp_path / "again")
    assert len(list(tmp_path.glob("again/set_aside/*/measurements/*"))) == 3


@pytest.mark.usefixtures("undrawn")
@pytest.mark.slow
def test_a_folder_never_mixes_two_trainings(opt, finished, tmp_path):
    folder = tmp_path / "run"
    trainers.trainer(opt, tmp_path / "first", probe(folder)).train()
    first = focality.load_run(folder).focality
    trainers.trainer(opt, tmp_path / "second", probe(folder), seed=1, max_steps=2).train()
    assert steps(folder) == [[0, 0], [2 / 3, 2]]
    [aside] = folder.glob("set_aside/*")
    pd.testing.assert_frame_equal(focality.load_run(aside).focality, first)

    for callback, checkpoint, cause in [
        (probe(folder), "first/checkpoint-2", "had other weights at step 2"),
        (probe(folder), "first/checkpoint-4", "saw no checkpoint saved at step 4"),
        (probe(folder, tap="residual"), "second/checkpoint-2", "other prompts or another method"),
        (probe(finished), "second/checkpoint-2", "holds a run of train.py"),
        (probe(tmp_path / "third"), "second/checkpoint-2", "a folder of its own"),
    ]:
        with pytest.raises(focality.InputError, match=cause):
            trainers.trainer(opt, tmp_path / "third", callback).train(tmp_path / checkpoint)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "report.html").write_text("mine")
    with pytest.raises(focality.InputError, match="would overwrite"):
        trainers.trainer(opt, tmp_path / "third", probe(tmp_path / "mine")).train()
    with pytest.raises(focality.InputError, match="Give each its own output_dir"):
        trainers.trainer(opt, tmp_path / "third", probe(folder), probe(folder, tap="residual")).train()


def test_tables_in_memory_go_back_with_the_trainer(opt, tmp_path):
    callback = probe(None)
    trainers.trainer(opt, tmp_path, callback).train()
    whole = callback.tables.focality
    trainers.trainer(opt, tmp_path, callback).train(tmp_path / "checkpoint-2")
    pd.testing.assert_frame_equal(callback.tables.focality, whole)


def test_a_sharded_model_is_refused(opt, tmp_path, monkeypatch):
    made = trainers.trainer(opt, tmp_path)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")  # as `accelerate launch` does
    with pytest.raises(focality.InputError, match="cannot follow FSDP"):
        probe(None).on_train_begin(made.args, made.state, made.control, made.model)


def test_the_run_goes_to_the_trainers_wandb_and_opens_in_an_analysis(opt, tmp_path, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_DIR", str(tmp_path))
    wandb.teardown()  # it reads the environment once
    folder = tmp_path / "job" / "watched"
    trainers.trainer(opt, folder.parent, probe(folder), lora=True, report_to="wandb", num_train_epochs=1).train()
    wandb.finish()
    wandb.teardown()
    logged = str(wandb_records(tmp_path))
    assert all(key in logged for key in ("accuracy/one", "effects/one/late/joint", "figures/timeline"))
    assert "not known what watched was trained on" in (folder / "report.html").read_text()

    assert "nodes to run" not in run("analyze", folder).succeeds()
    run("train", f"resume={folder}").fails_with("only that trainer can resume it")


@pytest.mark.usefixtures("undrawn")
def test_data_without_a_length_is_followed_by_steps(opt, tmp_path):
    callback = probe(tmp_path / "run", every_n_steps=2, keep_games=True)
    trainers.trainer(opt, tmp_path / "job", callback, streaming=True, max_steps=4).train()
    stored = focality.load_run(tmp_path / "run")
    assert (stored.about.axis, steps(tmp_path / "run")) == ("step", [[0, 0], [2, 2], [3, 3], [4, 4]])
    [expected] = focality.Probe(*focality.load_model(tmp_path / "job" / "checkpoint-2"))(PROBLEMS)
    np.testing.assert_allclose(stored.games(2)[PROBLEMS[0].text].scores, expected.scores, atol=1e-5)
    run("analyze", tmp_path / "run", "--tap", "residual").fails_with("has tables and no weights")


def fit(folder, *callbacks, resume=None):
    torch.manual_seed(0)
    module = focality.LoraModule(with_lora(tiny.model(), 4, 8, 0.1), 0.01)
    data = Curriculum([Stage("sums", trainers.TEXTS, range(24), epochs=2, batch_size=8)], tiny.tokenizer())
    saving = ModelCheckpoint(folder, "{epoch}", save_top_k=-1, enable_version_counter=False)
    trainer = lightning.Trainer(max_epochs=2, callbacks=[*callbacks, saving], logger=False, enable_progress_bar=False)
    trainer.fit(module, data, ckpt_path=resume)
    return module.state_dict()


def test_lightnings_callback_writes_the_same_folder(tmp_path):
    def callback(name):
        return focality.InteractionProbe(PROBLEMS, tiny.tokenizer(), output_dir=name and tmp_path / name)

    in_memory = callback(None)
    plain = fit(tmp_path / "plain")
    fit(tmp_path / "memory", in_memory)
    torch.testing.assert_close(fit(tmp_path / "job", callback("run")), plain, rtol=0, atol=0)
    pd.testing.assert_frame_equal(focality.load_run(tmp_path / "run").focality, in_memory.tables.focality)
    assert (tmp_path / "run" / "report.html").exists()

    shutil.copytree(tmp_path / "run", tmp_path / "again")
    fit(tmp_path / "job", callback("again"), resume=tmp_path / "job" / "epoch=0.ckpt")
    assert_same_tables(tmp_path / "run", tmp_path / "again")


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("name", [None, "other"])
def test_resuming_inside_an_epoch_with_a_new_record_skips_none_of_lightnings_hooks(tmp_path, name):
    def callback(name):
        return focality.InteractionProbe(
            PROBLEMS, tiny.tokenizer(), output_dir=name and tmp_path / name, every_n_steps=1
        )

    def saving(name):
        return ModelCheckpoint(tmp_path / name, "{step}", every_n_train_steps=1, save_top_k=-1)

    fit(tmp_path / "job", callback("run"), saving("first"))
    fit(tmp_path / "job", callback(name), saving("second"), resume=tmp_path / "first" / "step=2.ckpt")
    assert {"step=3.ckpt", "step=6.ckpt"} <= {path.name for path in tmp_path.glob("second/*")}


@pytest.mark.usefixtures("undrawn")
def test_a_second_fit_goes_on_in_the_same_folder(tmp_path):
    module = focality.LoraModule(with_lora(tiny.model(), 4, 8, 0.1), 0.01)
    data = Curriculum([Stage("sums", trainers.TEXTS, range(24), epochs=2, batch_size=8)], tiny.tokenizer())
    callback = focality.InteractionProbe(PROBLEMS, tiny.tokenizer(), output_dir=tmp_path)
    trainer = lightning.Trainer(max_epochs=1, callbacks=[callback], logger=False, enable_checkpointing=False)
    trainer.fit(module, data)
    trainer.fit_loop.max_epochs = 2
    trainer.fit(module, data)
    assert steps(tmp_path) == [[0, 0], [1, 3], [2, 6]]


@pytest.mark.slow
def test_two_processes_write_one_folder(opt, tmp_path):
    (tmp_path / "job.py").write_text(
        "from tests import trainers\nfrom tests.test_other_trainers import probe\n"
        f"trainers.trainer('{opt}', '{tmp_path}/job', probe('{tmp_path}/run'), max_steps=1).train()"
    )
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(20000 + os.getpid() % 10000), "WORLD_SIZE": "2"}
    ranks = [meeting | {"RANK": rank, "LOCAL_RANK": rank, "PYTHONPATH": str(ROOT)} for rank in "01"]
    for process in [script(tmp_path / "job.py", env=env) for env in ranks]:
        finish(process).succeeds()
    assert steps(tmp_path / "run") == [[0, 0], [0.5, 1]]
    assert_measures(focality.load_run(tmp_path / "run").focality.query("step == 1"), tmp_path / "job" / "checkpoint-1")
