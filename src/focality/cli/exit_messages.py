"""How the commands end when something is wrong: one message, a non-zero exit and no traceback."""

import errno
import gc
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from focality.errors import InputError, one_line


@contextmanager
def as_command(when_out_of_memory: str) -> Iterator[None]:
    try:
        with as_job(when_out_of_memory):
            yield
    except InputError as error:
        sys.exit(f"Error: {error}")


@contextmanager
def as_job(when_out_of_memory: str) -> Iterator[None]:
    """Prepare the process, and turn every failure that the user can mend into an InputError."""
    _quieten_libraries()
    gc.set_threshold(50_000)  # imports and prompts make many objects that stay, and scanning them is wasted
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has no κ
        sys.stdout.reconfigure(errors="backslashreplace")
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # a SLURM launcher has its own plans for it
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except OSError as error:
        full = "the disk is full; what was saved before is whole. " * (error.errno in (errno.ENOSPC, errno.EDQUOT))
        raise InputError(full + one_line(error)) from error
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(s in str(error) for s in ("out of memory", "can't allocate memory")):
            raise InputError(f"out of memory. {when_out_of_memory}") from error
        raise


def _quieten_libraries() -> None:
    """Drop notices that do not apply here, and would bury the commands' own few lines."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logging.disable(logging.INFO)
    notices = (
        r"Found \d+ module\(s\) in eval mode",
        ".*LeafSpec.*",
        "It is recommended to use `self.log.*sync_dist=True",  # the first process logs values that all agree on
        ".*broadcast_buffers",
        "Your `IterableDataset` has `__len__`",
        "The number of training batches .* is smaller than the logging interval",
    )
    for notice in notices:
        warnings.filterwarnings("ignore", notice)
