"""What else a user waits for, through the commands."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from playwright.sync_api import sync_playwright

from benchmarks.paper_run import PaperRun
from focality.models.adapters import Adapter
from focality.models.hardware import seconds
from focality.report.page import Report
from focality.runs.checkpoint import Checkpoint
from focality.runs.schedule import Moment
from focality.stats.curves import Curves


def command(*arguments: object) -> str:
    line = [sys.executable, *map(str, arguments)]
    return f"{seconds(lambda: subprocess.run(line, check=True, capture_output=True)):.1f} s"


def waits() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        return _commands(Path(scratch)) | _full_size(PaperRun(Path(scratch, "full")))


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
    }


def _full_size(run: PaperRun) -> dict[str, str]:
    folder, times = run.folder, {}
    run.fill(run.moments)
    weights = {f"lora_{i}": torch.randn(8, 2048) for i in range(96)}
    optimizer = {"state": {i: {"m": w + 1, "v": w + 2} for i, w in enumerate(weights.values())}}
    checkpoint = Checkpoint(Adapter({}, weights), run.about, Moment(), run.samples, optimizer)
    times["writing a checkpoint of OPT-1.3B's size"] = seconds(lambda: checkpoint.write(folder.checkpoint(1)))
    Report([Curves(folder.history())]).write(folder.report)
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
