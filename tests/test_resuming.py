"""Real kills at chosen points, after which the run must come out as if nothing had happened."""

import os
import pkgutil
import resource
import shutil
import signal
from functools import partial, wraps

import pytest
import torch

from focality import InputError, load_run
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from tests.commands import ROOT, assert_same_run, run, train, wandb_records

STEP = "focality.training.module:LoraModule.configure_gradient_clipping"
PACK = "focality.probe.probe:Probe.compare"
SYNC = "os:fsync"  # a file is written and not yet in its place
ADAPTER = "focality.runs.checkpoint:Checkpoint.write_adapter"


def at_call(target, number, accident):
    owner, _, name = target.replace(":", ".").rpartition(".")
    owner, calls = pkgutil.resolve_name(owner), iter(range(1, 10**6))
    real = getattr(owner, name)

    @wraps(real)
    def wrapper(*arguments, **options):
        if next(calls) == number:
            accident(*arguments)
        return real(*arguments, **options)

    setattr(owner, name, wrapper)


def send(number, *_):
    os.kill(os.getpid(), number)


def fill_the_disk(*_):
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


def poison(module, *_):
    next(w for w in module.parameters() if w.requires_grad).data.fill_(torch.nan)


@pytest.mark.parametrize(
    ("target", "number", "accident"),
    [
        pytest.param(STEP, 2, partial(send, signal.SIGKILL), id="SIGKILL before any checkpoint"),
        pytest.param(STEP, 6, partial(send, signal.SIGTERM), id="SIGTERM in training"),
        pytest.param(STEP, 10, partial(send, signal.SIGINT), id="Ctrl-C in the second stage"),
        pytest.param(PACK, 2, partial(send, signal.SIGINT), id="Ctrl-C in a probe"),
        pytest.param(PACK, 3, partial(send, signal.SIGTERM), id="SIGTERM in the probe between stages"),
        pytest.param(PACK, 5, partial(send, signal.SIGKILL), id="SIGKILL in the last probe"),
        pytest.param(SYNC, 7, partial(send, signal.SIGKILL), id="SIGKILL writing a checkpoint"),
        pytest.param(SYNC, 10, partial(send, signal.SIGKILL), id="SIGKILL writing tables"),
        pytest.param(ADAPTER, 1, partial(send, signal.SIGKILL), id="SIGKILL at a stage boundary"),
        pytest.param(STEP, 6, fill_the_disk, id="no space to write"),
    ],
)
def test_a_killed_run_resumes_to_the_same_weights_and_tables(opt, finished, tmp_path, target, number, accident):
    outcome = train(opt, tmp_path / "run", "curriculum=recovery", before=partial(at_call, target, number, accident))
    assert outcome.code != 0 and "Traceback" not in outcome.output, outcome.output
    assert outcome.code == -signal.SIGKILL or accident is fill_the_disk or "resume=" in outcome.output
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert not RunFolder(moved).is_finished()
    assert load_run(moved).accuracy["epoch"].min() == 0  # what is there is whole
    assert all(Checkpoint.read(path) for path in moved.glob("checkpoints/*.ckpt"))
    run("train", f"resume={moved}").succeeds()
    assert_same_run(moved, finished)
    assert len(load_run(moved).about.resumes) == 1
    assert not list(moved.rglob(".writing-*"))


def test_a_requeued_job_keeps_its_wandb_run_and_doubles_no_probe_inside_an_epoch(opt, tmp_path):
    command = opt, tmp_path, "curriculum=one", "requeue=true", "probe.every_n_steps=3", "wandb.mode=offline"
    assert train(*command, before=partial(at_call, STEP, 8, partial(send, signal.SIGTERM))).code == 143
    assert load_run(tmp_path).accuracy["step"].max() == 6
    train(*command).succeeds()
    assert load_run(tmp_path).accuracy.groupby("step").size().to_dict() == dict.fromkeys([0, 3, 4, 6, 8], 77)
    assert {record["run"]["run_id"] for record in wandb_records(tmp_path) if "run" in record} == {
        load_run(tmp_path).about.wandb_id
    }


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_checkpoint(opt, tmp_path):
    train(opt, tmp_path, before=partial(at_call, STEP, 6, poison)).fails_with(
        "not finite in epoch 2", "epoch 1 is kept"
    )
    [path] = tmp_path.glob("checkpoints/*")
    assert all(weight.isfinite().all() for weight in Checkpoint.read(path).adapter.weights.values())


def lock_the_report(*_):
    raise PermissionError("report.html is in use")


def test_a_report_that_cannot_be_drawn_does_not_end_the_run(opt, finished, tmp_path):
    accident = partial(at_call, "focality.report.page:Report.write", 2, lock_the_report)
    assert "report.html is in use" in train(opt, tmp_path, "curriculum=recovery", before=accident).succeeds()
    assert_same_run(tmp_path, finished)


def test_a_run_makes_its_plan_once(opt, tmp_path):
    second_plan = partial(at_call, "focality.probe.plan:Plan.__init__", 2, partial(send, signal.SIGKILL))
    assert "Epoch 3 of 3" in train(opt, tmp_path, before=second_plan).succeeds()


def test_resuming_a_finished_run_does_nothing(finished):
    before = {path: path.lstat().st_mtime_ns for path in finished.rglob("*")}
    assert "already finished" in run("train", f"resume={finished}", "trainer.devices=2", "seed=0").succeeds()
    assert {path: path.lstat().st_mtime_ns for path in finished.rglob("*")} == before


@pytest.mark.parametrize(
    ("override", "name"),
    [
        ("seed=1", "seed was 0, not 1"),
        ("optimizer.learning_rate=8e-4", "learning_rate"),
        ("curriculum=one_then_two", "curriculum"),
    ],
)
def test_settings_that_change_the_results_are_refused_by_name(finished, override, name):
    run("train", f"resume={finished}", override).fails_with(name)


def test_two_processes_cannot_write_one_run(finished, tmp_path):
    folder = RunFolder(
        shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("wandb", "step_0000013"))
    )
    with folder.writing(new=False):
        run("train", f"resume={folder.path}").fails_with("Another process")


def test_a_run_with_a_hole_is_not_shown_as_whole(finished, tmp_path):
    shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("wandb", "step_0000004"))
    with pytest.raises(InputError, match="epoch 1 are missing"):
        load_run(tmp_path / "run")


def test_format_1_opens_whole_and_resumes(tmp_path):
    """The fixture was written by the first release, and is never to be made again."""
    fixture = shutil.copytree(ROOT / "tests" / "format_1", tmp_path / "format_1")
    found = load_run(fixture / "run")
    assert (found.about.format, len(found.accuracy), len(found.focality), len(found.samples)) == (1, 159, 234, 106)
    assert found.focality["value"].sum() == pytest.approx(256.5131078)
    assert Checkpoint.read(fixture / "run" / "adapters" / "two").samples.equals(found.samples)
    run("analyze", fixture / "run", "--out", tmp_path / "out").succeeds()

    about = fixture / "run" / "run.json"
    about.write_text(about.read_text().replace(found.about.model, str(fixture / "model")))
    for made_in_epoch_2 in "checkpoints/epoch_002.ckpt", "adapters/two":
        (fixture / "run" / made_in_epoch_2).rename(tmp_path / made_in_epoch_2.replace("/", "-"))
    shutil.rmtree(max(fixture.glob("run/measurements/*")))
    run("train", f"resume={fixture / 'run'}").succeeds()
    resumed = load_run(fixture / "run")
    assert resumed.focality.drop(columns="value").equals(found.focality.drop(columns="value"))
    assert resumed.focality["value"].tolist() == pytest.approx(found.focality["value"].tolist(), abs=0.01)
