"""Training all the weights, from a trained model or from scratch, and keeping the raw games."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import focality
from focality.runs.checkpoint import Checkpoint
from tests import accidents
from tests.commands import assert_same_run, run, train
from tests.test_timelines import assert_measures

FULL = "tuning=full", "tasks.one.epochs=3", "tasks.two.epochs=2", "probe.keep_games=true"
SCRATCH = "tuning=scratch", "model.shape={num_hidden_layers:2,hidden_size:16}", "curriculum=one"
FEW = "--tasks", "one", "--templates", "add_5", "--count", 1


@pytest.fixture(scope="module")
def full(opt, tmp_path_factory):
    """Its stages end at epochs 3 and 5. An epoch has 4 steps in the first, and 3 in the second."""
    folder = tmp_path_factory.mktemp("runs") / "full"
    (folder.parent / "log").write_text(train(opt, folder, *FULL).succeeds())
    return folder


def names(folder):
    return sorted(path.stem for path in folder.glob("checkpoints/*"))


def test_all_weights_learn_and_only_the_stages_ends_are_kept(opt, full):
    assert names(full) == ["epoch_003", "epoch_005"]
    before, after = (dict(focality.load_model(target)[0].named_parameters()) for target in (opt, full))
    assert [name for name in before if torch.equal(before[name], after[name])] == []
    stored = focality.load_run(full).focality.query("template == 'add_5'")
    first = stored[stored["prompt"] == stored["prompt"].iloc[0]]
    assert_measures(first.query("epoch == 0"), opt)
    assert_measures(first.query("epoch == 3"), full / "checkpoints" / "epoch_003.ckpt")


@pytest.mark.slow
def test_a_killed_run_resumes_exactly_within_the_disk_that_it_named(opt, full, tmp_path):
    folder = tmp_path / "run"
    train(opt, folder, *FULL, before=accidents.kill_at(accidents.STEP, 10))
    assert names(folder) == ["epoch_002"]
    largest, at_an_end = (
        path.stat().st_size for path in (*folder.glob("*/*.ckpt"), full / "checkpoints/epoch_003.ckpt")
    )
    named = re.search(r"Disk     up to ([\d.]+) MB for checkpoints", (full.parent / "log").read_text())
    assert float(named[1]) * 1e6 == pytest.approx(2 * largest + at_an_end, rel=0.15)  # a tiny model's run.json counts

    run("train", f"resume={folder}", before=accidents.kill_at(accidents.STEP, 9))
    assert names(folder) == ["epoch_003", "epoch_004"]
    damaged = accidents.copy_run(folder, tmp_path / "damaged")
    accidents.zero_a_tensor(damaged / "checkpoints" / "epoch_004.ckpt")
    shutil.rmtree(damaged / "measurements" / "step_0000000")
    for each, epoch in (folder, 4), (damaged, 3):
        assert f"from epoch {epoch}" in run("train", f"resume={each}").succeeds()
        assert_same_run(full, each)


@pytest.mark.slow
def test_a_model_from_scratch_needs_no_weights_and_keeps_its_own_start(llama, tmp_path):
    base = shutil.copytree(llama, tmp_path / "base", ignore=shutil.ignore_patterns("*.safetensors"))
    train(base, tmp_path / "whole", *SCRATCH).succeeds()
    train(base, tmp_path / "killed", *SCRATCH, before=accidents.kill_at(accidents.STEP, 2))
    run("train", f"resume={tmp_path / 'killed'}", "tuning=full").fails_with("tuning was 'scratch'")
    run("train", f"resume={tmp_path / 'killed'}").succeeds()
    assert_same_run(tmp_path / "whole", tmp_path / "killed")
    assert names(tmp_path / "whole") == ["epoch_000", "epoch_002"]

    model, _ = focality.load_model(tmp_path / "whole")
    assert (len(model.model.layers), model.config.hidden_size, model.dtype) == (2, 16, torch.float32)
    run("analyze", tmp_path / "whole", "--noise", "--mask", "zero", *FEW, "--out", tmp_path / "out").succeeds()
    again, stored = pd.read_parquet(tmp_path / "out" / "effects.parquet"), focality.load_run(tmp_path / "whole").effects
    pairs = again.merge(stored, on=["epoch", "prompt", "layer", "group"])
    assert pairs["epoch"].unique().tolist() == [0, 2]
    np.testing.assert_allclose(pairs["value_x"], pairs["value_y"], atol=1e-5)

    train(base, tmp_path / "other", *SCRATCH, "seed=1").succeeds()
    first, other = (Checkpoint.read(tmp_path / name / "checkpoints/epoch_000.ckpt") for name in ("whole", "other"))
    assert first.adapter.fingerprint != other.adapter.fingerprint
    assert first.about.differs_only_in_seed(other.about)


def with_a_full_disk():
    shutil.disk_usage = lambda _: shutil._ntuple_diskusage(10**6, 10**6, 1000)


def test_settings_that_do_not_go_together_are_refused(opt, full, tmp_path):
    for settings, before, cause in [
        (["tuning=whole"], None, "'lora', 'full' or 'scratch'"),
        (["model.shape={hidden_size:16}"], None, "needs tuning=scratch"),
        (["tuning=scratch", "model.shape={layers:2}"], None, "num_hidden_layers"),
        (["tuning=scratch", "model.shape={hidden_size:30}"], None, "divisible"),
        (["tuning=full", "lora.targets=[q_proj]"], None, "tuning=full has none"),
        ([f"lora.start_from={full}/checkpoints/epoch_005.ckpt"], None, "holds a whole model"),
        (["tuning=full"], with_a_full_disk, "has 1.0 kB free"),
    ]:
        train(opt, tmp_path / "run", *settings, before=before).fails_with(cause)
        assert not (tmp_path / "run").exists()


def test_kept_games_are_those_of_a_probe_and_give_the_stored_focality(full, finished):
    stored = focality.load_run(full)
    games = stored.games(3, task="one")
    problems = focality.held_out("one", 2, ["add_5", "mul_5"])
    assert list(games) == [problem.text for problem in problems]
    expected = focality.Probe(*focality.load_model(full / "checkpoints" / "epoch_003.ckpt"))(problems)
    for (text, game), other in zip(games.items(), expected, strict=True):
        np.testing.assert_allclose(game.scores, other.scores, atol=1e-5)
        assert all(getattr(game, name) == getattr(other, name) for name in ("words", "roles", "token_ids", "sequence"))
        rows = stored.focality[stored.focality["prompt"] == text].query("epoch == 3 and group == 'operator'")
        assert rows["value"].tolist() == game.focality_by_type()["operator"].tolist()

    named = re.search(r"([\d.]+) kB for games", (full.parent / "log").read_text())
    assert float(named[1]) * 1000 == pytest.approx(
        6 * sum(game.scores.nbytes for game in stored.games().values()), 1e-3
    )
    with pytest.raises(focality.InputError, match="keep_games=true"):
        focality.load_run(finished).games()
