"""Who starts the processes of a job: SLURM, torchrun, or Lightning itself."""

import os
from typing import Any

from focality.errors import InputError


def srun_tasks() -> int:
    """How many copies of this command srun has started. A batch script has SLURM_NTASKS too, and runs only once."""
    if "SLURM_PTY_PORT" in os.environ or os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive"):
        return 1  # in an interactive shell, only one of the tasks runs what is typed
    is_step = any(name in os.environ for name in ("SLURM_STEP_ID", "SLURM_STEPID")) or _number("SLURM_PROCID", 0) > 0
    return _number("SLURM_STEP_NUM_TASKS", _number("SLURM_NTASKS", 1) if is_step else 1)


def require_processes(devices: int, nodes: int) -> None:
    """Refuse at once a job that could only wait for processes that never come."""
    if _is_torchrun():
        return
    tasks = srun_tasks()
    advice = f"Start it with srun --nodes={nodes} --ntasks-per-node={devices}"
    if tasks > 1 and (tasks != devices * nodes or _number("SLURM_STEP_NUM_NODES", nodes) != nodes):
        raise InputError(
            f"srun has started {tasks} tasks, and the settings ask for {devices} device(s) on each of {nodes} "
            f"node(s). {advice}, or change those settings."
        )
    if tasks == 1 and nodes > 1 and "MASTER_ADDR" not in os.environ:
        raise InputError(f"Nothing would start the other nodes. {advice}, or set MASTER_ADDR and NODE_RANK on each.")


def cluster_environment(devices: int, nodes: int = 1) -> Any:
    """Left to itself, Lightning takes any SLURM variable to mean that srun has started every process."""
    from lightning.fabric.plugins import environments

    require_processes(devices, nodes)
    if _is_torchrun():
        return environments.TorchElasticEnvironment()
    if srun_tasks() == 1:
        return environments.LightningEnvironment() if "SLURM_NTASKS" in os.environ else None
    # These describe the allocation, which may be larger than this step, and `srun -n` does not set the first.
    os.environ.update(SLURM_NTASKS_PER_NODE=str(devices), SLURM_NNODES=str(nodes), SLURM_NTASKS=str(devices * nodes))
    return environments.SLURMEnvironment(auto_requeue=False)


def _is_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _number(name: str, default: int) -> int:
    return int(os.environ.get(name, default))
