"""Real kills at chosen points, after which the run must come out as if nothing had happened."""

import resource
import shutil
import signal
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file

from focality import load_run
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from tests.accidents import PACK, STEP, at_call, contents, copy_run, kill_at, saving_every_piece, send
from tests.commands import ROOT, assert_same_run, run, train, wandb_records

PROBE = "focality.probe.probe:Probe.games"
TABLES = "focality.runs.tables:to_parquet"  # some of a measurement's files are written
CHECKPOINT = "focality.runs.checkpoint:Checkpoint.write"
REPORT = "focality.report.page:Report.write"
ADAPTER = "focality.runs.checkpoint:Checkpoint.write_adapter"
slow = pytest.mark.slow


def fill_the_disk(*_):
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


def kill_at_the_next_sync(*_):
    """A file is then written, and not yet in its place."""
    kill_at("os:fsync", 1)()


def poison(module, *_):
    next(w for w in module.parameters() if w.requires_grad).data.fill_(torch.nan)


@pytest.mark.parametrize(
    ("target", "number", "accident"),
    [
        pytest.param(STEP, 2, partial(send, signal.SIGKILL), id="SIGKILL before any checkpoint", marks=slow),
        pytest.param(STEP, 6, partial(send, signal.SIGTERM), id="SIGTERM in training"),
        pytest.param(STEP, 10, partial(send, signal.SIGINT), id="Ctrl-C in the second stage", marks=slow),
        pytest.param(PROBE, 2, partial(send, signal.SIGINT), id="Ctrl-C in a probe", marks=slow),
        pytest.param(PROBE, 3, partial(send, signal.SIGTERM), id="SIGTERM in the probe between stages", marks=slow),
        pytest.param(PROBE, 5, partial(send, signal.SIGKILL), id="SIGKILL in the last probe"),
        pytest.param(CHECKPOINT, 2, kill_at_the_next_sync, id="SIGKILL writing a checkpoint"),
        pytest.param(TABLES, 5, partial(send, signal.SIGKILL), id="SIGKILL writing tables", marks=slow),
        pytest.param(ADAPTER, 1, partial(send, signal.SIGKILL), id="SIGKILL at a stage boundary", marks=slow),
        pytest.param(REPORT, 5, partial(send, signal.SIGKILL), id="SIGKILL in the last report", marks=slow),
        pytest.param(STEP, 6, fill_the_disk, id="no space to write"),
    ],
)
def test_a_killed_run_resumes_to_the_same_weights_and_tables(opt, finished, tmp_path, target, number, accident):
    outcome = train(opt, tmp_path / "run", "curriculum=recovery", before=partial(at_call, target, number, accident))
    assert outcome.code != 0 and "Traceback" not in outcome.output, outcome.output
    assert outcome.code == -signal.SIGKILL or accident is fill_the_disk or "resume=" in outcome.output
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert load_run(moved).gaps == ()
    assert load_run(moved).accuracy["epoch"].min() == 0  # what is there is whole
    assert all(Checkpoint.read(path) for path in moved.glob("checkpoints/*.ckpt"))
    run("train", f"resume={moved}").succeeds()
    assert_same_run(moved, finished)
    assert len(load_run(moved).about.resumes) == 1
    assert not list(moved.rglob(".writing-*")) and not (moved / "unfinished").exists()
    assert "only up to epoch" not in (moved / "report.html").read_text("utf-8")


@pytest.mark.parametrize("first_file", ["write_about", "write_samples"])
@pytest.mark.slow
def test_a_run_that_is_killed_in_its_first_moments_starts_again(opt, finished, tmp_path, first_file):
    command = opt, tmp_path, "curriculum=recovery", "requeue=true"
    assert train(*command, before=kill_at(f"focality.runs.folder:RunFolder.{first_file}", 1)).code == -signal.SIGKILL
    (run("train", f"resume={tmp_path}") if first_file == "write_samples" else train(*command)).succeeds()
    assert_same_run(tmp_path, finished)


@pytest.mark.parametrize("setting", ["requeue=true", "resume=${output_dir}"])
@pytest.mark.slow
def test_a_folder_with_only_its_own_samples_is_taken_and_one_with_others_is_not(opt, finished, tmp_path, setting):
    shutil.copy(finished / "samples.parquet", tmp_path)
    train(opt, tmp_path, "curriculum=one", setting).fails_with("would overwrite", "samples.parquet")
    train(opt, tmp_path, "curriculum=recovery", setting).succeeds()
    assert_same_run(tmp_path, finished)


def test_a_kill_inside_a_probe_loses_only_the_pack_in_progress(opt, finished, tmp_path):
    """Each probe has 5 packs besides its anchors. The kill comes in the last pack of the last probe.

    The resumed run then runs that pack, and one for each check: that of the probe and that of training.
    """
    killed = train(opt, tmp_path, "curriculum=recovery", before=partial(saving_every_piece, kill_at(PACK, 25)))
    assert killed.code == -signal.SIGKILL and load_run(tmp_path).accuracy["epoch"].max() == 3
    run("train", f"resume={tmp_path}", before=kill_at("focality.models.tree_pass:TreePass.run", 4)).succeeds()
    assert_same_run(tmp_path, finished)


def _with_a_scaler(then=None):
    """float16's gradient scaler, on a CPU. It doubles its scale at every step, so the scale counts the steps."""
    import lightning
    from lightning.pytorch.plugins.precision import MixedPrecision

    def trainer(real=lightning.Trainer, **options):
        plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 2.0**-10, growth_interval=1))
        return real(**options | {"plugins": [plugin], "precision": None})

    lightning.Trainer = trainer
    if then:
        then()


def test_float16s_scaler_is_restored(opt, tmp_path):
    train(opt, tmp_path, "probe.tasks=[]", before=partial(_with_a_scaler, kill_at(STEP, 10)))
    assert Checkpoint.read(tmp_path / "checkpoints" / "epoch_002.ckpt").precision["scale"] == 2.0 ** (8 - 10)
    run("train", f"resume={tmp_path}", before=_with_a_scaler).succeeds()
    assert Checkpoint.read(tmp_path / "checkpoints" / "epoch_003.ckpt").precision["scale"] == 2.0 ** (11 - 10)


@pytest.mark.slow
def test_a_requeued_job_keeps_its_wandb_run_and_doubles_no_probe_inside_an_epoch(opt, tmp_path):
    command = opt, tmp_path, "curriculum=one", "requeue=true", "probe.every_n_steps=3", "wandb.mode=offline"
    assert train(*command, before=partial(at_call, STEP, 8, partial(send, signal.SIGTERM))).code == 143
    assert load_run(tmp_path).accuracy["step"].max() == 6
    train(*command).succeeds()
    assert load_run(tmp_path).accuracy.groupby("step").size().to_dict() == dict.fromkeys([0, 3, 4, 6, 8], 77)
    assert [path.name for path in tmp_path.glob("set_aside/*/measurements/*")] == ["step_0000006"]
    assert {record["run"]["run_id"] for record in wandb_records(tmp_path) if "run" in record} == {
        load_run(tmp_path).about.wandb_id
    }
    assert all("resume" in str(record["run"]) for record in wandb_records(tmp_path) if "run" in record)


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


def test_no_epoch_reads_an_earlier_ones_tables_again(opt, tmp_path):
    assert "Epoch 3 of 3" in train(opt, tmp_path, before=kill_at("focality.runs.folder:RunFolder.tables", 1)).succeeds()


def test_a_run_makes_its_plan_once(opt, tmp_path):
    """Each of its four measurements also makes the few rows that run in float64."""
    second_plan = kill_at("focality.probe.rows:Rows.__init__", 1 + 4 + 1)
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
    with folder.locked():
        run("train", f"resume={folder.path}").fails_with("Another process")


def test_format_1_opens_whole_and_resumes(tmp_path):
    """The fixture was written by the first release, and is never to be made again."""
    fixture = shutil.copytree(ROOT / "tests" / "format_1", tmp_path / "format_1")
    found = load_run(fixture / "run")
    assert (found.about.format, len(found.accuracy), len(found.focality), len(found.samples)) == (1, 159, 234, 106)
    assert found.focality["value"].sum() == pytest.approx(256.5131078)
    assert Checkpoint.read(fixture / "run" / "adapters" / "two").samples.equals(found.samples)
    run("analyze", fixture / "run", "--out", tmp_path / "out").succeeds()

    for made_in_epoch_2 in "checkpoints/epoch_002.ckpt", "adapters/two":
        (fixture / "run" / made_in_epoch_2).rename(tmp_path / made_in_epoch_2.replace("/", "-"))
    shutil.rmtree(max(fixture.glob("run/measurements/*")))
    resume, before = f"resume={fixture / 'run'}", contents(fixture / "run")
    # It recorded no checksums, so its base model is known by the numbers that it gave.
    other = shutil.copytree(fixture / "model", tmp_path / "other")
    weights = load_file(other / "model.safetensors")
    save_file({name: weight.flip(0) for name, weight in weights.items()}, other / "model.safetensors", {"format": "pt"})
    run("train", resume, f"model.name={other}").fails_with("does not give the numbers")
    for target in fixture / "run", fixture / "run" / "checkpoints" / "epoch_001.ckpt":
        run("analyze", target, "--score", "projection", "--base-model", other).fails_with("does not give the numbers")
        run("analyze", target, "--score", "projection", "--base-model", fixture / "model").succeeds()
    start = f"lora.start_from={fixture / 'run' / 'adapters' / 'one'}", "lora.rank=2"
    train(other, tmp_path / "next", *start).fails_with("does not give the numbers")
    without_epoch_0 = copy_run(fixture / "run", tmp_path / "copy", "step_0000000")
    run("analyze", without_epoch_0, "--score", "projection", "--base-model", other).fails_with("does not give")
    assert before.items() <= contents(fixture / "run").items()

    run("train", resume, f"model.name={fixture / 'model'}").succeeds()
    resumed = load_run(fixture / "run")
    assert resumed.about.format == 2 and "model.safetensors" in resumed.about.model_files
    assert resumed.focality.groupby("epoch")["sequence"].count().tolist() == [0, 0, 78]
    assert resumed.focality.drop(columns=["value", "sequence"]).equals(
        found.focality.drop(columns=["value", "sequence"])
    )
    assert resumed.focality["value"].tolist() == pytest.approx(found.focality["value"].tolist(), abs=0.01)
