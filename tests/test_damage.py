"""Runs with missing, damaged or swapped files: nothing is deleted, and nothing is mixed up."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

from focality import InputError, load_run
from focality.runs.checkpoint import Checkpoint
from focality.runs.frames import read_table
from tests import tiny
from tests.accidents import STEP, contents, copy_run, kill_at, zero, zero_a_tensor
from tests.commands import assert_same_run, run, train


@pytest.fixture(scope="module")
def _killed(opt, tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    train(opt, folder, "curriculum=recovery", before=kill_at(STEP, 12))
    return folder


@pytest.fixture
def killed(_killed, tmp_path):
    """Like `finished`, but killed in its last epoch: it has 3 checkpoints, and the adapters of two stages."""
    return copy_run(_killed, tmp_path / "run")


def assert_nothing_lost(before, folder):
    rewritten = {"run.json", "routes.json", "report.html"}
    assert {content for path, content in before.items() if path.name not in rewritten} <= set(contents(folder).values())


@pytest.mark.parametrize("gone", ["epoch_00[123].ckpt", "epoch_00[23].ckpt"])
def test_a_run_without_its_checkpoints_is_refused_and_left_as_it_is(killed, gone):
    for path in killed.glob(f"checkpoints/{gone}"):
        path.unlink()
    before = contents(killed)
    run("train", f"resume={killed}").fails_with("epoch_003.ckpt", "missing")
    assert contents(killed) == before


def test_a_finished_run_needs_no_checkpoints(finished, tmp_path):
    folder = copy_run(finished, tmp_path / "run", "checkpoints")
    before = contents(folder)
    assert "already finished" in run("train", f"resume={folder}").succeeds()
    assert contents(folder) == before
    run("analyze", folder, "--score", "projection", "--out", tmp_path / "out").succeeds()  # from the stages' adapters
    assert pd.read_csv(tmp_path / "out" / "summary.csv")["epoch"].unique().tolist() == [0, 2, 3, 4]


def test_a_stages_adapter_follows_its_checkpoint_when_that_epoch_is_trained_again(killed):
    (killed / "checkpoints" / "epoch_003.ckpt").unlink()
    before, old = contents(killed), Checkpoint.read(killed / "adapters" / "two").adapter
    run("train", f"resume={killed}", "trainer.accumulate_grad_batches=2").succeeds()
    exported, saved = (
        Checkpoint.read(killed / path).adapter for path in ("adapters/two", "checkpoints/epoch_003.ckpt")
    )
    assert exported.checksum == saved.checksum != old.checksum
    assert_nothing_lost(before, killed)


def test_a_run_goes_on_from_before_a_damaged_checkpoint(killed, finished):
    zero_a_tensor(path := killed / "checkpoints" / "epoch_003.ckpt")
    run("analyze", path).fails_with(str(path), "damaged")
    before = contents(killed)
    output = run("train", f"resume={killed}").succeeds()
    assert "epoch_003.ckpt is damaged" in output and "from epoch 2" in output
    assert_same_run(killed, finished)
    assert_nothing_lost(before, killed)


def test_a_checkpoint_of_another_run_is_refused(killed, finished):
    shutil.copy(finished / "checkpoints" / "epoch_003.ckpt", killed / "checkpoints")
    run("train", f"resume={killed}").fails_with("epoch_003.ckpt", "another run")
    run("analyze", killed, "--score", "projection").fails_with("epoch_003.ckpt", "another run")


def test_all_that_a_checkpoint_allows_is_mended(finished, tmp_path):
    folder = copy_run(finished, tmp_path / "run", "step_0000000", "samples.parquet")
    os.truncate(folder / "run.json", 300)
    os.truncate(folder / "measurements" / "step_0000013" / "accuracy.parquet", 500)
    zero(folder / "measurements" / "step_0000008" / "focality.parquet", size=8)
    zero(folder / "adapters" / "one" / "adapter_model.safetensors")
    before = contents(folder)
    run("train", f"resume={folder}", before=kill_at(STEP, 1)).succeeds()
    assert_same_run(folder, finished)
    assert_nothing_lost(before, folder)


def test_what_is_not_mended_is_shown_as_a_gap(finished, tmp_path):
    folder = copy_run(finished, tmp_path / "run", "step_0000004", "epoch_001.ckpt")
    os.truncate(folder / "measurements" / "step_0000013" / "focality.parquet", 500)
    with pytest.warns(UserWarning, match="epoch 1, 4 are missing or damaged"):
        assert load_run(folder).accuracy["epoch"].unique().tolist() == [0, 2, 3]
    assert "epoch 1, 4 are missing" in run("analyze", folder, "--out", tmp_path / "out").succeeds()
    run("analyze", finished, "--out", tmp_path / "whole").succeeds()
    ours, whole = (pd.read_csv(tmp_path / name / "by_band.csv").query("epoch < 4") for name in ("out", "whole"))
    expected = whole["value"].where(whole["epoch"] != 1)
    np.testing.assert_array_equal(ours["value"], expected)

    assert "Epoch 1 has no whole tables and no checkpoint" in run("train", f"resume={folder}").succeeds()
    with pytest.warns(UserWarning, match="epoch 1 are"):
        assert [gap.epoch for gap in load_run(folder).gaps] == [1]


def test_a_missing_last_measurement_and_one_from_another_step_are_gaps(finished, tmp_path):
    folder = copy_run(finished, tmp_path / "run", "step_0000004")
    (folder / "measurements" / "step_0000013").rename(folder / "measurements" / "step_0000004")
    with pytest.warns(UserWarning, match="gap"):
        assert [gap.epoch for gap in load_run(folder).gaps] == [1, 4]


@pytest.mark.parametrize("name", ["checkpoints/epoch_002.ckpt", "measurements/step_0000008/focality.parquet"])
def test_zeroed_bytes_anywhere_are_found_or_harmless(finished, tmp_path, name):
    def read(path):
        if path.suffix == ".parquet":
            return read_table(path).to_csv()
        found = Checkpoint.read(path)
        return found.adapter.fingerprint, found.about, found.moment, found.samples.to_csv(), repr(found.optimizer)

    original, found = finished / name, 0
    expected = read(original)
    for offset in np.random.default_rng(0).integers(original.stat().st_size - 64, size=60):
        zero(path := shutil.copy(original, tmp_path / original.name), offset, 64)
        try:
            assert read(path) == expected, offset
        except InputError:
            found += 1
    assert found > 30


@pytest.mark.parametrize("swapped", ["model.safetensors", "tokenizer.json", "config.json"])
def test_a_run_knows_its_base_model_by_content(finished, tmp_path, swapped):
    base, folder = tiny.save(tmp_path / "base"), tmp_path / "run"
    train(base, folder, "curriculum=recovery", before=kill_at(STEP, 10))
    moved = shutil.copytree(base, tmp_path / "moved")
    other = tiny.save(tmp_path / "other", seed=1)
    tiny.tokenizer("llama").save_pretrained(other)
    (other / "config.json").write_text((other / "config.json").read_text().replace('"relu"', '"gelu"'))
    shutil.copy(other / swapped, base)

    checkpoint, before = folder / "checkpoints" / "epoch_002.ckpt", contents(folder)
    run("train", f"resume={folder}").fails_with(f"differs from that in {swapped}.", "model.name=")
    run("analyze", checkpoint).fails_with(swapped, "--base-model")
    assert contents(folder) == before
    if swapped == "model.safetensors":
        train(base, tmp_path / "next", f"lora.start_from={checkpoint}").fails_with(swapped)
        run("analyze", checkpoint, "--base-model", other).fails_with(swapped)
        run("analyze", checkpoint, "--base-model", moved, "--out", tmp_path / "out").succeeds()
        stored = load_run(folder).focality.query("epoch == 2")["value"].tolist()
        assert pd.read_parquet(tmp_path / "out" / "focality.parquet")["value"].tolist() == pytest.approx(stored)
        run("train", f"resume={folder}", f"model.name={moved}").succeeds()
        assert_same_run(folder, finished)
        assert load_run(folder).about.model == str(moved)


@pytest.mark.slow
def test_a_run_keeps_its_own_starting_adapter(opt, finished, tmp_path):
    start = shutil.copytree(finished / "adapters" / "one", tmp_path / "start")
    command = f"lora.start_from={start}", "curriculum=two"
    train(opt, tmp_path / "unbroken", *command).succeeds()
    train(opt, tmp_path / "run", *command, before=kill_at(STEP, 2))
    shutil.rmtree(start)
    shutil.copytree(finished / "adapters" / "two", start)
    run("train", f"resume={tmp_path / 'run'}").succeeds()
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")

    for name, target in ("run", tmp_path / "run"), ("start", finished / "adapters" / "one"):
        run("analyze", target, "--score", "projection", "--out", tmp_path / f"out-{name}").succeeds()
    ours, original = (pd.read_parquet(tmp_path / f"out-{name}" / "focality.parquet") for name in ("run", "start"))
    assert ours.query("epoch == 0")["value"].tolist() == pytest.approx(original["value"].tolist())
    (tmp_path / "run" / "checkpoints" / "epoch_000.ckpt").unlink()
    run("analyze", tmp_path / "run", "--score", "projection").fails_with("no longer the adapter")


def test_tables_of_another_run_are_a_gap(killed, finished):
    shutil.copy(
        finished / "measurements" / "step_0000004" / "focality.parquet", killed / "measurements" / "step_0000004"
    )
    with pytest.warns(UserWarning, match="epoch 1 are"):
        load_run(killed)


def test_a_run_without_checkpoints_is_mended_from_its_adapters_and_names_one_that_is_lost(finished, tmp_path):
    folder = copy_run(finished, tmp_path / "run", "checkpoints")
    (folder / "run.json").unlink()
    zero(folder / "adapters" / "one" / "adapter_model.safetensors")
    assert "one is missing or damaged, and there is no checkpoint" in run("train", f"resume={folder}").succeeds()
    pd.testing.assert_frame_equal(load_run(folder).focality, load_run(finished).focality)
