"""Other people's training as one target: Trainer checkpoints, hub revisions, and lists."""

import json
import re
import shutil
import weakref
from functools import partial
from unittest.mock import Mock

import httpx2
import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

import focality
from focality.analysis.analyze import analyze
from focality.analysis.request import Request
from focality.analysis.revisions import chosen_revisions, spread
from focality.measure.job_queue import Weights
from tests import tiny, trainers
from tests.commands import finish, run, script, wandb_records
from tests.mock_hub import MockHub

FEW = "--tasks", "one", "--templates", "add_5,mul_5", "--count", 1


@pytest.fixture(scope="module")
def lora_job(opt, tmp_path_factory):
    """Checkpoints 4, 8 and 12, which a shell lists as 12, 4, 8."""
    folder = tmp_path_factory.mktemp("jobs") / "lora"
    trainers.trained(trainers.trainer(opt, folder, lora=True, num_train_epochs=4, save_steps=4))
    return folder


@pytest.fixture(scope="module")
def full_job(opt, tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs") / "full"
    trainers.trained(trainers.trainer(opt, folder))
    return folder


@pytest.fixture
def analysis(tmp_path):
    def of(*targets, **options):
        request = Request(tasks=["one"], templates=["add_5"], count=1, cache=tmp_path / "cache", **options)
        return analyze(targets, request)

    return of


@pytest.fixture
def loaded(monkeypatch):
    """The names of the weights that are loaded, each of which must find the one before gone."""
    names, models, load = [], [], Weights.load

    def noting(weights, source):
        assert not any(model() for model in models)
        model = load(weights, source)
        names.append(weights.name), models.append(weakref.ref(model))
        return model

    monkeypatch.setattr(Weights, "load", noting)
    return names


def moments(report):
    return [(moment.epoch, moment.step) for moment in report.targets[0].history.moments]


def assert_measures(table, target):
    """Against a Probe of that one model."""
    [game] = focality.Probe(*focality.load_model(target))(focality.held_out("one", 1, ["add_5"]))
    found = table.query("template == 'add_5' and group == 'operand_operator'")["value"]
    np.testing.assert_allclose(found, game.focality_by_type()["operand_operator"], atol=1e-4)


def test_a_folder_of_adapters_is_a_timeline_from_their_base_model(opt, lora_job, analysis, loaded):
    report = analysis(lora_job)
    assert moments(report) == [(0, 0), (4 / 3, 4), (8 / 3, 8), (4, 12)]
    assert len(loaded) == 4
    targets = opt, *(lora_job / f"checkpoint-{step}" for step in (4, 8, 12))
    for tables, target in zip(report.targets[0].history, targets, strict=True):
        assert_measures(tables.focality, target)
    assert report.findings.empty
    assert "It is not known what lora was trained on" in " ".join(report.caveats)
    assert report.targets[0].history.latest().accuracy["fact_trained"].isna().all()


def test_the_command_gives_a_timeline_the_files_and_curves_of_a_run(lora_job, finished, tmp_path):
    options = *FEW, "--wandb", "--between", 0, 4
    output = run("analyze", lora_job, *options, "--out", tmp_path / "ours", env={"WANDB_MODE": "offline"}).succeeds()
    run("analyze", finished, "--out", tmp_path / "run").succeeds()
    for theirs in (tmp_path / "run").glob("*.csv"):
        assert list(pd.read_csv(tmp_path / "ours" / theirs.name)) == list(pd.read_csv(theirs)), theirs.name
    assert not any(words in output for words in ("held out", "held-out", "never trained", "cannot tell"))
    assert re.search(r"epoch +step +task.*1.333 +4 +one", output, re.DOTALL)

    rows = [record["history"]["item"] for record in wandb_records(tmp_path / "ours") if "history" in record]
    key = "focality/one/late/operand_operator"
    logged = [(float(row["epoch"]), float(row[key])) for row in rows if key in row]
    expected = pd.read_csv(tmp_path / "ours" / "summary.csv")[["epoch", "operand_operator"]]
    np.testing.assert_allclose(logged, expected, atol=1e-6)


def test_full_checkpoints_get_step_0_from_a_named_base(opt, full_job, analysis):
    assert moments(analysis(full_job)) == [(2 / 3, 2), (4 / 3, 4), (2, 6)]
    first, *_, last = analysis(full_job, base_model=str(opt)).targets[0].history
    assert_measures(first.focality, opt)
    assert_measures(last.focality, full_job / "checkpoint-6")


def test_a_live_job_is_followed_and_its_deleted_checkpoints_stay(lora_job, tmp_path, analysis, loaded):
    live = shutil.copytree(lora_job, tmp_path / "live")
    (live / "checkpoint-12" / "trainer_state.json").rename(tmp_path / "state")  # it is still being written
    before = analysis(live)
    assert [step for _, step in moments(before)] == [0, 4, 8]

    (tmp_path / "state").rename(live / "checkpoint-12" / "trainer_state.json")
    shutil.rmtree(live / "checkpoint-4")
    loaded.clear()
    after = analysis(live)
    assert loaded == ["live, epoch 4"]
    assert [step for _, step in moments(after)] == [0, 4, 8, 12]
    for old, new in zip(before.targets[0].history, after.targets[0].history, strict=False):
        pd.testing.assert_frame_equal(old.focality, new.focality)


def test_another_jobs_checkpoints_never_join_the_timeline(opt, lora_job, tmp_path, analysis):
    folder = shutil.copytree(lora_job, tmp_path / "reused")
    analysis(folder)
    trainers.trained(trainers.trainer(opt, folder, lora=True, learning_rate=0.05, save_steps=6))
    with pytest.raises(focality.InputError, match=r"checkpoint-4 and .*checkpoint-6 are not from one job"):
        analysis(folder)
    for step in 4, 8, 12:
        shutil.rmtree(folder / f"checkpoint-{step}")
    assert [step for _, step in moments(analysis(folder))] == [0, 6]


def test_jobs_that_logged_no_loss_are_told_apart_too(opt, tmp_path, analysis):
    job = partial(trainers.trainer, opt, tmp_path / "job", lora=True, logging_steps=500, save_steps=3)
    job().train()
    assert moments(analysis(tmp_path / "job")) == [(0, 0), (1, 3), (2, 6)]
    job(num_train_epochs=1, learning_rate=0.05).train()
    with pytest.raises(focality.InputError, match=r"not from one job.*their arguments"):
        analysis(tmp_path / "job")


def test_a_deleted_checkpoint_stays_only_on_the_base_model_that_it_was_measured_on(lora_job, tmp_path, analysis):
    live = shutil.copytree(lora_job, tmp_path / "live")
    analysis(live, base_model=str(tiny.save(tmp_path / "wrong", seed=1)))
    shutil.rmtree(live / "checkpoint-4")
    assert [step for _, step in moments(analysis(live))] == [0, 8, 12]


def test_a_checkpoint_that_is_deleted_during_the_analysis_is_left_out(full_job, tmp_path, analysis, monkeypatch):
    live, load = shutil.copytree(full_job, tmp_path / "live"), Weights.load

    def rotating(weights, source):
        shutil.rmtree(live / "checkpoint-4", ignore_errors=True)
        return load(weights, source)

    monkeypatch.setattr(Weights, "load", rotating)
    assert [step for _, step in moments(analysis(live))] == [2, 6]


def test_a_model_beside_its_checkpoints_can_still_be_had_alone(opt, full_job, tmp_path, analysis):
    folder = shutil.copytree(opt, shutil.copytree(full_job, tmp_path / "both"), dirs_exist_ok=True)
    for file in folder.glob("checkpoint-*/tokenizer*"):
        file.unlink()
    assert len(moments(analysis(folder))) == 3
    assert_measures(analysis(folder, timeline=False).targets[0].history.latest().focality, opt)
    for target, same in (folder, opt), (full_job, full_job / "checkpoint-6"):
        expected = hf.AutoModelForCausalLM.from_pretrained(same).state_dict()
        torch.testing.assert_close(focality.load_model(target)[0].state_dict(), expected, rtol=0, atol=0)


def test_data_without_a_length_has_steps_and_no_epochs(opt, tmp_path, analysis):
    trainers.trained(trainers.trainer(opt, tmp_path / "job", lora=True, streaming=True, max_steps=4))
    report = analysis(tmp_path / "job")
    assert (report.targets[0].about.axis, moments(report)) == ("step", [(0, 0), (2, 2), (4, 4)])


def test_a_list_is_a_timeline_in_the_given_order(opt, lora_job, full_job, analysis):
    early, late = lora_job / "checkpoint-4", lora_job / "checkpoint-12"
    assert moments(analysis(opt, early, late, timeline=True)) == [(0, 0), (4 / 3, 4), (4, 12)]
    [backwards] = analysis(late, early, timeline=True).targets
    assert (backwards.about.axis, backwards.history.moments) == (
        "position",
        [("checkpoint-12", 0, 0), ("checkpoint-4", 1, 1)],
    )
    assert_measures(backwards.history.latest().focality, early)
    [two_jobs] = analysis(full_job / "checkpoint-2", late, timeline=True).targets
    assert two_jobs.about.axis == "position"
    assert moments(analysis(early)) == [(4 / 3, 4)]


def test_a_list_never_measures_what_one_of_its_runs_trained_on(opt, finished, tmp_path):
    seen = focality.load_run(finished).samples["prompt"][0]
    (tmp_path / "prompts.txt").write_text(f"{seen}\nThe sum of 400 and 500 is\n")
    request = Request(prompts=tmp_path / "prompts.txt", timeline=True, cache=tmp_path)
    [timeline] = analyze([opt, finished], request).targets
    assert [tables.accuracy["prompt"].tolist() for tables in timeline.history] == [["The sum of 400 and 500 is"]] * 2
    assert not timeline.about.stages


def test_what_cannot_be_a_timeline_is_refused(opt, llama, lora_job, analysis):
    for targets, options, cause in [
        ([opt, llama], {"timeline": True}, "differ in their mask token"),
        ([opt], {"timeline": True}, "two or more targets"),
        ([opt, lora_job], {"timeline": True}, "is a timeline by itself"),
        ([opt], {"points": 3}, "goes with a pattern"),
        ([f"{opt}@step1"], {}, "only a model on the hub has revisions"),
        ([lora_job], {"between": (0, 3)}, "no measurement of epoch 3"),
        ([lora_job], {"between": (0, 12)}, "Step 12 is epoch 4"),
    ]:
        with pytest.raises(focality.InputError, match=cause):
            analysis(*targets, **options)


def test_revisions_on_a_hub(tmp_path):
    root = tmp_path / "hub"
    tiny.save(root / "lab" / "net")
    seeds = {0: 0, 1: 0, 10: 2, 100: 3, 1000: 4, 2000: 5, 3000: 6, 10000: 7}
    for step, seed in seeds.items():
        tiny.save(root / "lab" / f"net@step{step}", seed=seed)
    size = (root / "lab" / "net" / "model.safetensors").stat().st_size
    with MockHub(root) as hub:
        env = hub.environment(tmp_path / "home")
        command = "lab/net@step*", "lab/net@step2000", "--points", 3, *FEW, "--out", tmp_path / "out"
        output = finish(script("analyze.py", *command, env=env)).succeeds()
    weights = [name.split("@")[1] for name in hub.downloads if name.endswith(".safetensors")]
    assert weights == [f"step{step}/model.safetensors" for step in (0, 100, 10000, 2000)]
    assert output.index(f"To download: {4 * size / 1000:.1f} kB") < output.index("nodes to run")

    found = pd.read_parquet(tmp_path / "out" / "focality.parquet")
    assert found.query("target == 'net@step*'")["step"].unique().tolist() == [0, 100, 10000]
    for rows, step in (found.query("step == 100"), 100), (found.query("target == 'net@step2000'"), 2000):
        assert_measures(rows, root / "lab" / f"net@step{step}")


def test_a_hub_that_hangs_up_is_named(monkeypatch):
    monkeypatch.setattr("huggingface_hub.list_repo_refs", Mock(side_effect=httpx2.RemoteProtocolError("it hung up")))
    with pytest.raises(focality.InputError, match="it hung up"):
        analyze(["lab/net@step*"])


def test_patterns_follow_pythias_and_olmos_names():
    pythia = ["main", *(f"step{step}" for step in (0, *2 ** np.arange(10), *range(1000, 143001, 1000)))]
    chosen = list(chosen_revisions("pythia", "step*", pythia, 10))
    assert (chosen[0], chosen[-1], len(chosen)) == (0, 143000, 10)
    assert max(np.divide(chosen[2:], chosen[1:-1])) <= 8
    olmo = ["stage1-step300-tokens1B", "stage1-step10000-tokens21B", "stage2-ingredient1-step1000-tokens3B"]
    assert chosen_revisions("olmo", "stage1*", olmo, 10) == {300: olmo[0], 10000: olmo[1]}
    with pytest.raises(focality.InputError, match=r"Narrow it, as in olmo@stage2-ingredient1-step\*"):
        chosen_revisions("olmo", "*step*", olmo, 10)
    with pytest.raises(focality.InputError, match="It has: stage1"):
        chosen_revisions("olmo", "step*", olmo, 10)


@given(st.sets(st.integers(0, 10**7), min_size=1, max_size=40), st.integers(2, 12))
def test_the_points_are_distinct_and_keep_both_ends(steps, points):
    chosen = spread(sorted(steps), points)
    assert chosen == sorted(set(chosen) & steps)
    assert (len(chosen), chosen[0], chosen[-1]) == (min(points, len(steps)), min(steps), max(steps))


def test_a_state_file_as_windows_saves_it_reads_the_same(lora_job, tmp_path, analysis):
    folder = shutil.copytree(lora_job, tmp_path / "edited")
    file = folder / "checkpoint-8" / "trainer_state.json"
    file.write_text(json.dumps(json.loads(file.read_text()), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert moments(analysis(folder)) == moments(analysis(lora_job))
