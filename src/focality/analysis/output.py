"""An analysis on the terminal, on disk and in W&B."""

import secrets
import tempfile
from datetime import datetime
from pathlib import Path

import pandas as pd
from rich.box import SIMPLE_HEAD
from rich.table import Table
from rich.text import Text

from focality.errors import InputError, blaming
from focality.files import whole
from focality.report.charts import COLOURS
from focality.report.comparison import stacked
from focality.report.curves import ALL
from focality.report.export import csv_text
from focality.report.page import Report, cell
from focality.runs.folder import RunFolder
from focality.runs.tables import concat, labelled
from focality.terminal import console
from focality.training.tracking import Tracker

CURVES = ("accuracy_by_template", "by_band", "by_layer", "by_order", "matched", "by_correctness")
FILES = (
    "focality.parquet",
    *(f"{n}.csv" for n in (*CURVES, "summary", "accuracy", "findings", "noise", "sensitivity")),
)
STAMP = ".focality-analysis"  # marks a folder whose files of those names are ours to replace


def summary(report: Report) -> pd.DataFrame:
    """Accuracy, and the focality of the late layers: of every epoch for one run, else of each target's last."""
    targets = report.targets if len(report.targets) == 1 else report.compared
    keys = ["target", "epoch", "task"]
    accuracy = (
        stacked(targets, "accuracy").loc[lambda t: t["subset"] == ALL].rename(columns={"value": "accuracy"})
    )
    late = stacked(targets, "by_band").loc[lambda t: t["band"] == "late"]
    groups = late.pivot(index=keys, columns="group", values="value")[late["group"].unique()]
    rows = pd.concat([accuracy[keys], late[keys]]).drop_duplicates().set_index(keys)
    return rows.join(accuracy.set_index(keys).filter(["accuracy", "baseline"])).join(groups).reset_index()


def show(report: Report) -> None:
    if report.targets:
        table = summary(report)
        shorter = {
            "operand_operator": "both",
            "context_free": "neither",
            "low_order": "low κ",
            "high_order": "high κ",
        }
        if len(report.targets) == 1:
            table = table.drop(columns="target")
        title = "Accuracy, and R and κ in the late layers (both: operand_operator; neither: context_free)"
        _print(title, table.drop(columns="baseline", errors="ignore").rename(columns=shorter))
    for row in report.findings.dropna(subset="value").itertuples():
        console.print(
            f"{row.target}: {row.claim}: {row.verdict} ({cell(row.value)}, from {cell(row.low)} to {cell(row.high)})"
        )
    if "sensitivity" in report.checks:
        for (target, statistic), rows in report.checks["sensitivity"].groupby(
            ["target", "statistic"], sort=False
        ):
            _print(f"{target}: {statistic}", rows[["method", "value", "low", "high", "verdict"]])
    if "noise" in report.checks:
        _print("Largest difference from float64", report.checks["noise"])
    for study in report.studies:
        console.print(
            f"\n{study.target} continues {study.text!r} with {study.continuation!r}. At layer {study.layer}:"
        )
        colours = {
            label: COLOURS[role] for label, role in zip(study.game.labels, study.game.roles, strict=True)
        }
        for found in study.game.top(layer=study.layer):
            words = Text(" ").join(Text(word, colours[word]) for word in found.words)
            console.print(Text.assemble(f"  {found.effect:+.4f}  {found.type:<16}  ", words))


def _print(title: str, table: pd.DataFrame) -> None:
    grid = Table(box=SIMPLE_HEAD, pad_edge=False, padding=0, show_edge=False)
    for name in table.columns:
        grid.add_column(name, justify="right" if table[name].dtype.kind in "if" else "left", overflow="fold")
    for row in table.itertuples(index=False):
        grid.add_row(*(Text(str(cell(value))) for value in row))
    console.print(f"\n{title}", grid, "", sep="\n")


def writable(folder: Path | None) -> Path:
    """Check before the long work that the results can be written, and would replace only an analysis."""
    folder = folder or Path("outputs", f"{datetime.now():%Y%m%d-%H%M%S}-analysis-{secrets.token_hex(2)}")
    if not (folder / STAMP).exists():
        for name in (*FILES, *([] if RunFolder(folder).exists() else ["report.html"])):
            if (folder / name).exists():
                raise InputError(
                    f"{folder / name} is not from an analysis and would be overwritten. Set another --out."
                )
    with blaming(f"Cannot write to {folder}", OSError):
        tempfile.TemporaryFile(dir=next(path for path in (folder, *folder.parents) if path.exists())).close()
    return folder


def write(report: Report, folder: Path) -> None:
    """Replaces an earlier analysis whole, so that none of its tables is mistaken for this one's."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / STAMP).touch()
    for name in FILES:
        (folder / name).unlink(missing_ok=True)
    tables = dict(report.checks)
    if report.targets:
        tables |= {name: stacked(report.targets, name) for name in CURVES}
        answers, focality = (
            concat([labelled(getattr(t.run, name), target=t.name) for t in report.targets])
            for name in ("accuracy", "focality")
        )
        tables |= {"summary": summary(report), "findings": report.findings, "accuracy": answers}
        with whole(folder / "focality.parquet") as scratch:
            focality.to_parquet(scratch, index=False)
    for name, table in tables.items():
        with whole(folder / f"{name}.csv") as scratch:
            scratch.write_text(csv_text(table), encoding="utf-8-sig")
    report.write(folder / "report.html")


def track(report: Report, folder: Path, project: str) -> None:
    tracker = Tracker()
    with tracker.open(folder, project=project, job_type="analysis", name=folder.resolve().name):
        figures = {
            f"{i}-{f.name}": f for i, section in enumerate(report.sections(), 1) for f in section.figures
        }
        tracker.log(
            {"summary": summary(report), "findings": report.findings} if report.targets else {}, figures
        )
