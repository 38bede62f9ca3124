"""Whether time and memory grow no faster than the job, on inputs that are large in one way each."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, GPT2Config

from benchmarks import generation, reference, work
from benchmarks.paper_run import PaperRun
from benchmarks.reference import encode_prompts
from benchmarks.resources import cost
from focality import Probe
from focality.models.hardware import seconds
from focality.models.tokens import mask_token
from focality.training.callbacks.report import ReportWriter
from focality.training.wandb_logger import WandbLogger

TWENTY = "How much is the sum of {a} and {b} if we are to add them up by hand right now"
SIXTEEN = "How much is the sum of {a} and {b} if we add them up by hand"
TWELVE = "How much is the sum of {a} and {b}? The answer is"
FIXED = "[[" + "Here is some fixed text, which the model reads. " * 50 + "|fixed]] "  # 500 tokens


def _filled(template: str, count: int) -> list[str]:
    return [template.format(a=1 + i // 9, b=1 + i % 9) for i in range(count)]


def _tiny_model(folder: Path, layers: int) -> Path:
    """So narrow that the bookkeeping is most of the work."""
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(GPT2Config(n_embd=8, n_layer=layers, n_head=1)).save_pretrained(folder)
    work.tokenizer_of(work.GPT2).save_pretrained(folder)
    return folder


def _command(*arguments: object, until: str | None = None) -> tuple[float, float]:
    """Seconds and the peak GiB of a command, or up to its first line that has `until`."""
    start, line = time.perf_counter(), [sys.executable, *map(str, arguments)]
    process: Any = subprocess.Popen(line, stdout=subprocess.PIPE, text=True, env=os.environ | {"PYTHONUNBUFFERED": "1"})
    peak, stopped = 0.0, False
    for printed in process.stdout:
        if Path(f"/proc/{process.pid}/status").exists():
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *(int(row.split()[1]) / 2**20 for row in status.splitlines() if "VmHWM" in row)])
        if stopped := bool(until and until in printed):
            process.kill()
            break
    if process.wait() and not stopped:
        sys.exit(f"{line} failed")
    return time.perf_counter() - start, peak


def many_prompts(layers: int = 6) -> dict[str, str]:
    """The command is run twice. The second time its results are in the cache, and only the report is left."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        rows = [f"{a} plus {b} is,{a + b}" for a in range(400) for b in range(250)]
        (scratch / "prompts.csv").write_text("\n".join(["prompt,answer", *rows]))
        model = _tiny_model(scratch / "model", layers)
        line = "analyze.py", model, "--prompts", scratch / "prompts.csv", "--cache", scratch, "--out", scratch / "out"
        return {
            f"100,000 prompts, {layers} layers, with measuring": "{:.0f} s, {:.2f} GiB".format(*_command(*line)),
            "the report and its files": "{:.0f} s, {:.2f} GiB".format(*_command(*line)),
        }


def many_measurements() -> dict[str, str]:
    """The last epoch of the paper's run, where it has been measured every 75 steps."""
    with tempfile.TemporaryDirectory() as name:
        run = PaperRun(Path(name), every_n_steps=75)
        *earlier, last = run.moments
        run.fill(earlier)
        writer, logger = ReportWriter(run.folder, run.about), WandbLogger(run.folder.path, "offline", project="size")
        trainer: Any = SimpleNamespace(is_global_zero=True, loggers=[logger])
        resuming = cost(lambda: writer.report.draw(trainer.loggers))

        def epoch() -> None:
            tables = run.tables().at(last)
            tables.write(run.folder.measurement(last.step), run.about.wandb_id)
            writer.on_measurement(trainer, last, tables)

        figures = {
            f"an epoch's tables, figures and report, at {len(run.moments)} measurements": cost(epoch),
            "the first report after resuming, which reads them all": resuming,
            "analyze.py on that run": _command("analyze.py", run.folder.path, "--out", run.folder.path / "out"),
        }
        logger.finalize("success")
        size = {"the report's size": f"{run.folder.report.stat().st_size / 1e6:.1f} MB"}
        return {what: "{:.1f} s, {:.2f} GiB".format(*figure) for what, figure in figures.items()} | size


def twenty_players() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as name:
        scratch, figures = Path(name), {}
        (scratch / "task.yaml").write_text(f"templates: [{{name: long, formula: a + b, text: '{TWENTY}'}}]")
        task = "curriculum=own", f"tasks.own.file={scratch / 'task.yaml'}", "tasks.own.held_out=60"
        training = "train.py", "model=gpt2", *task, "tasks.own.probe_prompts=60", f"output_dir={scratch / 'run'}"
        analysis = "--tasks", scratch / "task.yaml", "--cache", scratch, "--out", scratch / "out", "--count"
        figures["train.py, 60 prompts, gpt2, up to the estimate"] = _command(*training, until="Time")
        figures["analyze.py, the same"] = _command("analyze.py", work.GPT2, *analysis, 60, until="In all")
        model = _tiny_model(scratch / "model", layers=2)
        for count in 8, 60:
            figures[f"analyze.py, {count} prompts, a tiny model"] = _command("analyze.py", model, *analysis, count)
        return {what: "{:.0f} s, {:.2f} GiB".format(*figure) for what, figure in figures.items()}


def fixed_prefix() -> dict[str, str]:
    model, tokenizer = work.model_of(work.DISTILGPT2), work.tokenizer_of(work.DISTILGPT2)
    probe, figures = Probe(model, tokenizer), {}
    probe(["Warm up with 1 plus 2"])
    for name, prefix in ("alone", ""), ("behind 500 tokens", FIXED):
        prompts, games = [prefix + prompt for prompt in _filled(TWELVE, 6)], []
        took, peak = cost(lambda prompts=prompts, games=games: games.extend(probe(prompts)))
        figures[f"6 prompts of 12 players, {name}"] = (
            f"{took:.1f} s, {peak:.2f} GiB, {probe.plan(prompts).nodes:,} nodes"
        )
        texts = [prefix.removeprefix("[[").replace("|fixed]]", "") + text for text in _filled(TWELVE, 200)]
        figures[f"accuracy on 200 of them, {name}"] = (
            f"{seconds(lambda t=texts: generation.ours(model, tokenizer, t)):.1f} s"
        )

    [first, *_] = encode_prompts(tokenizer, prompts)
    subsets = [0, 5, 1234, 4095]
    rows = reference.all_rows(first, mask_token(tokenizer, None))[subsets]
    error = np.abs(reference.score(reference.features(model, rows)) - games[0].scores[:, subsets]).max()
    work.require(error < 1e-4, f"scores differ by {error}")

    for name, prompts in {
        "60 prompts of 16 players behind 500 tokens": [FIXED + prompt for prompt in _filled(SIXTEEN, 60)],
        "20 prompts of 16 players": _filled(SIXTEEN, 20),
        "the same and a long one": [*_filled(SIXTEEN, 20), FIXED + SIXTEEN.format(a=1, b=2)],
    }.items():
        figures[f"planning {name}"] = "{:.1f} s, {:.2f} GiB".format(*cost(lambda p=prompts: probe.plan(p).nodes))
    return figures


def cached_checkpoint() -> dict[str, str]:
    """The paper's 625 prompts are answered, and those of three wordings are probed."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        sizes = "tasks.one.held_out=20", "tasks.two.held_out=5", "tasks.one.probe_templates=['*_1','*_2','*_5']"
        _command(
            "train.py", "experiment=smoke", "curriculum=one", *sizes, f"output_dir={scratch}", "wandb.mode=disabled"
        )
        line = (
            "analyze.py",
            scratch / "checkpoints/epoch_001.ckpt",
            "--out",
            scratch / "out",
            "--cache",
            scratch / "cache",
        )
        _command(*line)
        took = np.median([_command(*line)[0] for _ in range(5)])
        return {"analyze.py on a checkpoint that is in the cache": f"{took:.1f} s"}
