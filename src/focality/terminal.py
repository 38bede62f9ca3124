"""Messages and progress on the terminal."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import filesize
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

# Prompts and names are the user's text, so nothing is read as markup.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
LOG_INTERVAL = 30.0  # seconds between progress lines where there is no terminal to redraw


def duration(seconds: float) -> str:
    """
    >>> duration(4.2), duration(500), duration(200_000)
    ('4 s', '8 min', '2.3 days')
    """
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:.1f} days"


def disk_size(size: float) -> str:
    """
    >>> disk_size(3_750_000_000)
    '3.8 GB'
    """
    return filesize.decimal(round(size))


@contextmanager
def progress(label: str | None, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar with time left. Without a label, show nothing."""
    if label is None:
        yield lambda _: None
    elif console.is_terminal or console.is_jupyter:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        with Progress(*columns, TimeRemainingColumn(), console=console, transient=True) as bar:
            task = bar.add_task(label, total=total)
            yield lambda amount: bar.advance(task, amount)
    else:
        start = shown = time.monotonic()
        done = 0.0

        def advance(amount: float) -> None:
            nonlocal done, shown
            done += amount
            if (now := time.monotonic()) - shown >= LOG_INTERVAL and 0 < done < total:
                shown = now
                console.print(f"{label}: {done / total:.0%}, {duration((now - start) * (total / done - 1))} left")

        yield advance


def is_first_process() -> bool:
    """The one that speaks and writes, by the variables that Lightning, torchrun and SLURM set."""
    return not any(os.environ.get(name, "0") != "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


def say(message: str) -> None:
    """Once, however many processes there are."""
    if is_first_process():
        console.print(message)
