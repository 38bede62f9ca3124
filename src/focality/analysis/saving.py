"""An analysis on disk, and in W&B."""

import secrets
import tempfile
from datetime import datetime
from pathlib import Path

from focality.errors import InputError, blaming
from focality.files import whole
from focality.report.comparison import stacked
from focality.report.export import csv_text
from focality.report.page import Report
from focality.runs.tables import concat, labelled
from focality.training.tracking import Tracker

CURVES = ("accuracy_by_template", "by_band", "by_layer", "by_order", "matched", "by_correctness")
FILES = (
    "focality.parquet",
    *(f"{name}.csv" for name in (*CURVES, "accuracy_by_task")),
    *(f"{name}.csv" for name in ("summary", "compared", "differences", "accuracy", "findings", "noise", "sensitivity")),
)
STAMP = ".focality-analysis"  # marks a folder whose files of those names are ours to replace


def writable(folder: Path | None) -> Path:
    """Check before the long work that the results can be written, and would replace only an analysis."""
    folder = folder or Path("outputs", f"{datetime.now():%Y%m%d-%H%M%S}-analysis-{secrets.token_hex(2)}")
    if not (folder / STAMP).exists():
        for name in (*FILES, "report.html"):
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
        tables["accuracy_by_task"] = stacked(report.targets, "accuracy")
        answers, focality = (
            concat([labelled(getattr(t.run, name), target=t.name) for t in report.targets])
            for name in ("accuracy", "focality")
        )
        tables |= {"summary": report.summary, "findings": report.findings, "accuracy": answers}
        if len(report.targets) > 1:
            tables["compared"] = stacked(report.compared, "by_layer")
        if len(report.differences):
            tables["differences"] = report.differences
        with whole(folder / "focality.parquet") as scratch:
            focality.to_parquet(scratch, index=False)
    for name, table in tables.items():
        with whole(folder / f"{name}.csv") as scratch:
            scratch.write_text(csv_text(table), encoding="utf-8-sig")
    report.write(folder / "report.html")


def track(report: Report, folder: Path, project: str) -> None:
    tracker = Tracker()
    with tracker.open(folder, project=project, job_type="analysis", name=folder.resolve().name):
        figures = {f"{i}-{f.name}": f for i, section in enumerate(report.sections(), 1) for f in section.figures}
        tracker.log({"summary": report.summary, "findings": report.findings} if report.targets else {}, figures)
