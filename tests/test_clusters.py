"""SLURM's variables, drivers, file systems and Pythons, none of which needs the real thing."""

import errno
import os
import shutil
import socket
import subprocess

import psutil
import pytest

from tests.commands import ROOT, SMALL, finish, run, script, train
from tests.test_scaling import LOOPBACK

BATCH = {"SLURM_JOB_ID": "71", "SLURM_JOB_NAME": "job", "SLURM_NNODES": "1", "SLURM_NODELIST": "127.0.0.1"}
BATCH |= {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0", "GLOO_SOCKET_IFNAME": LOOPBACK}


def two_devices(opt, folder, environment):
    settings = "curriculum=one", "probe.tasks=[]", "trainer.devices=2", "trainer.accelerator=cpu"
    return script("train.py", *SMALL, *settings, f"model.name={opt}", f"output_dir={folder}", env=environment)


@pytest.mark.parametrize(
    "tasks",
    [{"SLURM_NTASKS": "1"}, pytest.param({"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2"}, marks=pytest.mark.slow)],
)
def test_a_batch_script_without_srun_starts_its_own_processes(opt, tmp_path, tasks):
    process = two_devices(opt, tmp_path, BATCH | tasks)
    assert any(line.startswith("Epoch 0 of") for line in process.stdout)
    assert any("train.py" in " ".join(child.cmdline()) for child in psutil.Process(process.pid).children())
    finish(process).succeeds()


@pytest.mark.slow
def test_srun_with_a_number_of_tasks(opt, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        step = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "MASTER_PORT": str(free.getsockname()[1])}
    tasks = [two_devices(opt, tmp_path, BATCH | step | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}) for rank in "01"]
    assert [finish(task).succeeds().count("Epoch 2 of 2") for task in tasks] == [1, 0]


def test_tasks_that_do_not_match_the_devices(opt, tmp_path):
    eight = BATCH | {"SLURM_NTASKS": "8"}
    train(opt, tmp_path / "srun", env=eight | {"SLURM_STEP_ID": "0"}).fails_with("srun has started 8 tasks")
    train(opt, tmp_path / "nodes", "trainer.num_nodes=2", env=eight).fails_with("Nothing would start the other nodes")
    assert not list(tmp_path.iterdir())
    shell = eight | {"SLURM_STEP_ID": "0", "SLURM_PTY_PORT": "1"}
    train(opt, tmp_path / "shell", "curriculum=one", "probe.tasks=[]", env=shell).succeeds()


def _job_is_killed():
    import submitit

    def result(_job):
        raise submitit.core.utils.UncompletedJobError("srun: error: node7: task 0: Out Of Memory")

    submitit.SlurmExecutor.affinity = classmethod(lambda _: 2)
    submitit.Executor.map_array = lambda executor, *_: (
        print(executor._executor.parameters["mem"]) or [object.__new__(submitit.Job)]
    )
    submitit.Job.results, submitit.Job.__del__ = result, lambda _: None


def test_a_sweep_gives_a_killed_jobs_own_error_and_asks_for_memory_by_device():
    killed = run("train", "--multirun", "hydra/launcher=slurm", "trainer.devices=4", before=_job_is_killed)
    killed.fails_with("Out Of Memory")
    assert "256GB" in killed.output
    if not shutil.which("srun"):
        run("train", "--multirun", "hydra/launcher=slurm").fails_with("`srun` is not here")


def _old_driver():
    import torch

    torch.cuda.device_count, torch.cuda.is_available = lambda: 1, lambda: False


def test_a_driver_that_is_too_old_is_found_before_the_run_is_made(opt, tmp_path):
    train(opt, tmp_path / "run", before=_old_driver).fails_with("driver cannot run", "nvidia-smi")
    assert not (tmp_path / "run").exists()


def _without_flock():
    import fcntl

    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    fcntl.flock = flock


def test_a_stale_lock_on_a_file_system_without_flock_is_named(opt, tmp_path):
    (tmp_path / ".lock").write_text("1\nanother-node\n")
    train(opt, tmp_path, before=_without_flock).fails_with(f"delete {tmp_path / '.lock'}")


def test_run_recovers_from_an_old_python(tmp_path):
    """The stand-ins for Python answer the question about their version, and make a `venv` of themselves."""
    for name in "run", "pyproject.toml", "constraints.txt":
        shutil.copy(ROOT / name, tmp_path)
    for name, status in ("old", 1), ("new", 0):
        (tmp_path / name).write_text(
            f'#!/bin/sh\ncase "$1 $2" in\n-c*) exit {status};;\n"-m pip"|"-m ensurepip") ;;\n'
            '"-m venv") [ "$3" = --clear ] && rm -rf "$4"; mkdir -p "$4/bin"; cp -n "$0" "$4/bin/python";;\n'
            f"*) echo {name};;\nesac\n"
        )
        (tmp_path / name).chmod(0o755)
    subprocess.run([tmp_path / "old", "-m", "venv", "--clear", tmp_path / ".venv"], check=True)

    def run_with(python):
        environment = os.environ | {"PYTHON": str(tmp_path / python)}
        return subprocess.run([tmp_path / "run", "x.py"], env=environment, capture_output=True, text=True, check=False)

    assert "not Python 3.15 or later" in run_with("old").stderr
    assert run_with("new").stdout == "new\n"
