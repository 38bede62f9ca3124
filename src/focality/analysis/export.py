"""An analysis as files, and in W&B."""

import codecs
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from focality.analysis.out_folder import OutFolder
from focality.analysis.request import Request
from focality.report.csv_text import csv_bytes
from focality.report.page import Report
from focality.runs.frames import concat, labelled
from focality.stats.curves import stacked

_CURVES = ("accuracy_by_template", "by_band", "by_layer", "by_order", "matched", "by_correctness")
_SEQUENCE_COLUMNS = ["epoch", "step", "task", "template", "prompt", "roles", "sequence", "explained", "contrast"]


def file_names(request: Request, targets: int) -> list[str]:
    """The files that this analysis may write."""
    tables = [*_CURVES, "accuracy_by_task", "summary", "findings", "accuracy", "sequences", "routes"]
    tables += (
        ["compared", "differences"] * (targets > 1) + ["noise"] * request.noise + ["sensitivity"] * request.sensitivity
    )
    return ["report.html", "focality.parquet", *(f"{name}.csv" for name in tables)]


def write_files(report: Report, out: OutFolder) -> None:
    with out.scratch() as name:
        scratch = Path(name)
        tables = dict(report.checks)
        if report.targets:
            tables |= dict(_tables(report))
            tables |= _write_focality(report, scratch / "focality.parquet")
        for name, table in tables.items():
            (scratch / f"{name}.csv").write_bytes(codecs.BOM_UTF8 + csv_bytes(table))
        report.write(scratch / "report.html")
        out.replace_with(scratch)


def log_to_wandb(report: Report, folder: Path, project: str) -> None:
    from focality.training.wandb_logger import wandb_logger

    if logger := wandb_logger(folder, project=project, job_type="analysis", name=folder.resolve().name):
        figures = {f"{i}-{f.name}": f for i, section in enumerate(report.sections(), 1) for f in section.figures}
        logger.log_figures(figures, {"summary": report.summary, "findings": report.findings} if report.targets else {})
        logger.finalize("success")


def _tables(report: Report) -> Iterator[tuple[str, pd.DataFrame]]:
    for name in _CURVES:
        yield name, stacked(report.targets, name)
    yield "accuracy_by_task", stacked(report.targets, "accuracy")
    yield "summary", report.summary
    yield "findings", report.findings
    if len(report.targets) > 1:
        yield "compared", stacked(report.compared, "by_layer")
    if len(report.differences):
        yield "differences", report.differences


def _write_focality(report: Report, path: Path) -> dict[str, pd.DataFrame]:
    """One measurement at a time, since all of a long run's would fill the memory. Gives their smaller tables."""
    whole_epochs = all(target.epochs.dtype.kind == "i" for target in report.targets)
    text = pa.dictionary(pa.int32(), pa.string())
    numbers = {"epoch": pa.int64() if whole_epochs else pa.float64(), "step": pa.int64(), "layer": pa.int16()}
    types = numbers | {"value": pa.float64()}
    columns = ["target", *report.targets[0].history.latest().focality.columns]
    schema = pa.schema([(name, types.get(name, text)) for name in columns])
    answers, sequences = [], []
    with parquet.ParquetWriter(path, schema, use_dictionary=[name for name in columns if name != "value"]) as writer:
        for target in report.targets:
            for tables in target.history:
                answers.append(labelled(tables.accuracy, target=target.name))
                sequences.append(labelled(tables.controls[_SEQUENCE_COLUMNS], target=target.name))
                for start in range(0, len(tables.focality), 2**20):
                    rows = labelled(tables.focality.iloc[start : start + 2**20], target=target.name)
                    writer.write_table(pa.Table.from_pandas(rows, preserve_index=False).cast(schema))
    return {"accuracy": concat(answers), "sequences": concat(sequences)}
