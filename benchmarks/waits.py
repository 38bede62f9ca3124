"""What else a user waits for, through the commands, on a run of the paper's size filled with random games."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from playwright.sync_api import sync_playwright

from benchmarks import work
from focality import Interactions, Method
from focality.models.adapters import Adapter
from focality.models.hardware import seconds
from focality.report.curves import Curves
from focality.report.page import Report
from focality.report.run_figures import tracked_figures
from focality.runs.about import About, Span
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from focality.runs.tables import Moment, Tables, accuracy_table, probe_tables, samples_table
from focality.tasks.sampling import Sampler
from focality.tasks.task import load_task
from focality.training.tracking import Tracker


def command(*arguments: object) -> str:
    line = [sys.executable, *map(str, arguments)]
    return f"{seconds(lambda: subprocess.run(line, check=True, capture_output=True)):.1f} s"


def waits() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        return _commands(Path(scratch)) | _full_size(RunFolder(Path(scratch, "full")))


def _commands(scratch: Path) -> dict[str, str]:
    checkpoint = (
        "analyze.py",
        scratch / "smoke/checkpoints/epoch_002.ckpt",
        "--out",
        scratch / "out",
        "--cache",
        scratch,
    )
    return {
        "train.py --help": command("train.py", "--help"),
        "analyze.py --help": command("analyze.py", "--help"),
        "train.py experiment=smoke": command(
            "train.py", "experiment=smoke", f"output_dir={scratch}/smoke", "wandb.mode=offline"
        ),
        "analyze.py on its checkpoint": command(*checkpoint),
        "the same again": command(*checkpoint),
    }


def _full_size(folder: RunFolder) -> dict[str, str]:
    """31 epochs, 24 layers and 625 prompts. The epochs differ by noise, so that nothing compresses unfairly."""
    rng, problems, times = np.random.default_rng(0), work.one() + work.two(), {}
    spans = Span(name="one", mix={"one": 1}, start=0, end=10), Span(name="two", mix={"two": 1}, start=10, end=30)
    about = About(
        model="random",
        revision=None,
        method=Method(),
        mask_token="_",
        layers=24,
        first_layer_is_blind=False,
        stages=spans,
        settings={"seed": 0},
    )
    samples = samples_table(
        {task: Sampler(problems)(load_task(task), n) for task, n in (("one", 3500), ("two", 29000))}
    )
    folder.describe(about, samples)
    games = [
        Interactions(p.prompt.words, p.prompt.roles, rng.random((1 << len(p.prompt.words), 24)).T) for p in problems
    ]
    made = []
    times["tables from an epoch's scores"] = seconds(lambda: made.extend(probe_tables(problems, games, Method())))
    for epoch in range(31):
        accuracy = accuracy_table(problems, [f" {p.answer + rng.integers(2)}" for p in problems], set(samples["fact"]))
        focality = made[0].assign(value=made[0]["value"] * rng.uniform(0.5, 1.5, len(made[0])))
        Tables(accuracy, focality, made[1]).at(Moment("one", epoch, epoch)).write(folder.measurement(epoch))

    weights = {f"lora_{i}": torch.randn(8, 2048) for i in range(96)}
    optimizer = {"state": {i: {"m": w + 1, "v": w + 2} for i, w in enumerate(weights.values())}}
    checkpoint = Checkpoint(Adapter({}, weights), about, Moment(), samples, optimizer)
    times["writing a checkpoint of OPT-1.3B's size"] = seconds(lambda: checkpoint.write(folder.checkpoint(1)))
    curves, tracker = Curves(folder.run()), Tracker()
    times["loading the run and building its report"] = seconds(
        lambda: Report([Curves(folder.run())]).write(folder.report)
    )
    with tracker.open(folder.path, "offline"):
        times["drawing and logging an epoch's W&B figures"] = seconds(lambda: tracker.log({}, tracked_figures(curves)))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        figure = page.locator(".main-svg").first
        times["opening the report and drawing its first figure"] = seconds(
            lambda: (
                page.goto(folder.report.as_uri()),
                page.locator("figure").first.scroll_into_view_if_needed(),
                figure.wait_for(),
            )
        )
    return {name: f"{time:.1f} s" for name, time in times.items()} | {
        "the report's size": f"{folder.report.stat().st_size / 1e6:.1f} MB",
        "analyze.py on that run": command("analyze.py", folder.path, "--out", folder.path / "out"),
    }
