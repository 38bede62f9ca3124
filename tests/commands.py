"""Running the commands in real processes. They are forked from one that has done the slow imports."""

import importlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from focality import load_run
from focality.runs.checkpoint import Checkpoint

ROOT = Path(__file__).parents[1]
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.preload"])

# Seconds of work on a tiny model. The two tasks' epochs differ in length, and each ends in a short batch.
SMALL = [
    "experiment=smoke",
    "data.max_operand=20",
    "tasks.one.samples=50",
    "tasks.one.epochs=2",
    "tasks.two.samples=70",
    "tasks.one.held_out=2",
    "optimizer.learning_rate=0.01",
]


@dataclass
class Outcome:
    code: int
    output: str

    def fails_with(self, *phrases):
        assert self.code not in (0, None), self.output
        assert "Traceback" not in self.output, self.output
        [message] = [line for line in self.output.splitlines() if line.startswith("Error: ")]
        assert all(phrase in message for phrase in phrases), message

    def succeeds(self):
        assert self.code == 0, self.output
        return self.output


def _child(command, arguments, log, environment, before):
    os.environ.clear()
    os.environ.update({name: value for name, value in environment.items() if value is not None})
    os.chdir(log.parent)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores Ctrl-C
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = [f"{command}.py", *arguments]
    if before:
        before()
    needs_reports = "Report.write" in repr(before) or any("wandb.mode" in argument for argument in arguments)
    if command == "train" and not needs_reports:
        _draw_less(is_resumed=any(argument.startswith("resume=") for argument in arguments))
    importlib.import_module(f"focality.cli.{command}").main()


def _draw_less(is_resumed):
    """Drawing is most of a tiny run's time. A resumed run still draws its last report."""
    from focality.training.callbacks.report import ReportWriter

    del ReportWriter.on_measurement
    if not is_resumed:
        del ReportWriter.on_fit_end


def run(command, *arguments, before=None, env=None):
    """`before` is called in the new process, to arrange an accident."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        environment = dict(os.environ) | (env or {})
        process = _context.Process(target=_child, args=(command, [*map(str, arguments)], log, environment, before))
        process.start()
        process.join(240)
        process.kill()
        return Outcome(process.exitcode, log.read_text())


def train(model, folder, *overrides, **options):
    return run("train", *SMALL, f"model.name={model}", f"output_dir={folder}", *overrides, **options)


def script(name, *arguments, env=None):
    """As a user starts it, for tests that need Lightning to start it again."""
    command = [sys.executable, ROOT / name, *map(str, arguments)]
    environment = {name: value for name, value in (dict(os.environ) | (env or {})).items() if value is not None}
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment)


def finish(process):
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    return Outcome(process.returncode, output)


def wandb_records(folder):
    """What the offline runs in a folder hold, read back by W&B's own tool."""
    records = []
    for offline in sorted(folder.glob("wandb/offline-run-*")):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", offline]
        records += map(json.loads, subprocess.run(command, capture_output=True, check=True).stdout.splitlines())
    return records


def assert_same_run(first, second, tolerance=0):
    a, b = load_run(first), load_run(second)
    pd.testing.assert_frame_equal(a.samples, b.samples)
    pd.testing.assert_frame_equal(a.accuracy, b.accuracy)
    pd.testing.assert_frame_equal(a.effects, b.effects, rtol=0, atol=30 * tolerance)
    pd.testing.assert_frame_equal(a.focality, b.focality, rtol=0, atol=30 * tolerance)
    for pattern in "checkpoints/*", *["adapters/*"] * (a.about.tuning == "lora"):
        names = [sorted(path.relative_to(folder) for path in folder.glob(pattern)) for folder in (first, second)]
        assert names[0] == names[1] != []
        for name in names[0]:
            x, y = (Checkpoint.read(folder / name).adapter.weights for folder in (first, second))
            assert max((x[key] - y[key]).abs().max() for key in x) <= tolerance
