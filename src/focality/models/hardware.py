"""Choosing a device, and knowing its speed and memory."""

import time
from collections.abc import Callable
from functools import cache

import psutil
import torch

from focality.errors import InputError
from focality.models.kernels import full_precision, widening_linear


def pick_accelerator(wanted: str, devices: int = 1) -> str:
    """CUDA if there is any, else the CPU. Apple's GPUs lack the float64 that scores are computed in."""
    count = torch.cuda.device_count()
    if wanted == "cpu" or (wanted == "auto" and not count):
        return "cpu"
    if count and not torch.cuda.is_available():  # counting them does not ask the driver for anything
        raise InputError(
            f"This torch is built for CUDA {torch.version.cuda}, which the GPU's driver cannot run. Update the driver, "
            "install a torch that is built for the CUDA version that nvidia-smi shows, or set the accelerator to cpu."
        )
    if count < devices:
        raise InputError(f"{devices} CUDA devices were asked for, and this machine has {count}.")
    return "cuda"


def seconds(work: Callable[[], object]) -> float:
    """The wall time of some work, including what it leaves queued on a GPU."""
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


@cache
def matmul_rate(accelerator: str, tries: int = 5) -> float:
    """The best float32 operations per second that a large matrix product reaches here."""
    size = 1024 if accelerator == "cpu" else 4096
    matrix = torch.ones(size, size, device=accelerator)
    with full_precision(matrix.device):
        return 2 * size**3 / min(seconds(lambda: widening_linear(matrix, matrix, None)) for _ in range(tries))


def require_memory(size: float, what: str, advice: str) -> None:
    """Refuse work that could only end by running out of main memory."""
    if size > (free := psutil.virtual_memory().available):
        raise InputError(f"{what} need {size / 2**30:.1f} GiB of memory, and {free / 2**30:.1f} GiB are free. {advice}")


def device_of(model: torch.nn.Module) -> torch.device:
    """Where its inputs go. An offloaded model's weights are nowhere until they are used, and it moves its inputs."""
    return next((weight.device for weight in model.parameters() if not weight.is_meta), torch.device("cpu"))
