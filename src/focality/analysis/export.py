"""An analysis as files, and in W&B."""

import codecs
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from operator import attrgetter
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from focality.analysis.out_folder import OutFolder
from focality.analysis.request import Request
from focality.report.csv_text import csv_bytes
from focality.report.page import Report
from focality.report.patch_figures import PatchStudy
from focality.report.run_figures import tracked_figures
from focality.runs.frames import concat, labelled, to_parquet
from focality.stats.curves import Curves, stacked
from focality.stats.rules import overlaps
from focality.training.scalars import scalars_of, without_gaps

_CURVES: tuple[str, ...] = ("accuracy_by_template", "by_band", "by_layer", "by_order", "matched", "by_correctness")
_CURVES += ("accuracy_by_operation", "mistakes", "effects_by_band", "effects_by_layer", "onset")
_SEQUENCE_COLUMNS = ["epoch", "step", "task", "template", "prompt", "roles", "sequence", "explained", "contrast"]
_SEQUENCE_COLUMNS += ["grouping"]


def file_names(request: Request, targets: int) -> list[str]:
    """The files that this analysis may write."""
    tables = [*_CURVES, "accuracy_by_task", "summary", "findings", "accuracy", "sequences", "routes", "changes"]
    tables += (
        ["compared", "differences"] * (targets > 1) + ["noise"] * request.noise + ["sensitivity"] * request.sensitivity
    )
    tables += ["patch_pairs", "patch_by_place", "patch_by_word"] * request.patch
    tables += ["rules", "rules_by_order", "rule_overlap"] * bool(request.prompt)
    tables += ["words", "pairs"] * (request.budget is not None)
    large = ["focality", "effects", *["patches"] * request.patch]
    return ["report.html", *(f"{name}.parquet" for name in large), *(f"{name}.csv" for name in tables)]


def write_files(report: Report, out: OutFolder) -> None:
    with out.scratch() as name:
        scratch = Path(name)
        tables = dict(report.checks)
        if report.targets:
            tables |= dict(_tables(report))
            tables |= _write_measurements(report, scratch)
        tables |= _prompt_tables(report)
        if report.patchings:
            tables |= _write_patches(report.patchings, scratch)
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
    for target in report.targets:
        if target.is_run and not target.about.is_from_train:
            _log_timeline(target, folder, project)


def _log_timeline(timeline: Curves, folder: Path, project: str) -> None:
    """As a W&B run of its own, with the keys that train.py logs."""
    from focality.training.wandb_logger import wandb_logger

    if logger := wandb_logger(folder, project=project, job_type="timeline", name=timeline.name):
        about = timeline.about
        logger.log_hyperparams({"model": about.model, "method": str(about.method), "axis": about.axis})
        for moment in timeline.measured:
            if tables := timeline.history.read(moment):
                scalars = scalars_of(tables, about.first_layer_is_blind)
                logger.log_metrics(without_gaps(scalars) | {"epoch": moment.epoch})
        logger.log_figures(tracked_figures(timeline), {"epoch": timeline.last_moment.epoch})
        logger.finalize("success")


def _tables(report: Report) -> Iterator[tuple[str, pd.DataFrame]]:
    for name in _CURVES:
        yield name, stacked(report.targets, name)
    yield "accuracy_by_task", stacked(report.targets, "accuracy")
    yield "summary", report.summary
    yield "findings", report.findings
    if changes := [labelled(table, target=name) for name, table in report.changes.items() if len(table)]:
        yield "changes", pd.concat(changes)
    if len(report.targets) > 1:
        yield "compared", stacked(report.compared, "by_layer")
    if len(report.differences):
        yield "differences", report.differences


def _prompt_tables(report: Report) -> dict[str, pd.DataFrame]:
    parts = defaultdict(list)
    for studies in report.studies_by_prompt:
        text, rule_sets = studies[0].text, [study.rules for study in studies if study.rules]
        for rules in rule_sets:
            parts["rules"].append(labelled(rules.table().assign(gap=rules.and_or.gap), prompt=text))
            parts["rules_by_order"].append(labelled(rules.by_order(), prompt=text))
        if len(rule_sets) > 1:
            parts["rule_overlap"].append(labelled(overlaps(rule_sets), prompt=text))
    for study in report.word_studies:
        parts["words"].append(labelled(study.words().assign(fit=study.estimates.fit), prompt=study.text))
        parts["pairs"].append(labelled(study.pairs(), prompt=study.text))
    return {name: pd.concat(tables) for name, tables in parts.items()}


def _write_patches(studies: Sequence[PatchStudy], folder: Path) -> dict[str, pd.DataFrame]:
    """Gives the smaller tables."""

    def of_all(name: str) -> pd.DataFrame:
        return concat([labelled(attrgetter(name)(study), target=study.target) for study in studies])

    (folder / "patches.parquet").write_bytes(to_parquet(of_all("found.patches")))
    return {
        "patch_pairs": of_all("found.pairs"),
        "patch_by_place": of_all("by_place"),
        "patch_by_word": of_all("by_word"),
    }


def _write_measurements(report: Report, folder: Path) -> dict[str, pd.DataFrame]:
    """One measurement at a time, since all of a long run's would fill the memory. Gives their smaller tables."""
    latest, answers, sequences = report.targets[0].history.latest(), [], []
    whole_epochs = all(target.epochs.dtype.kind == "i" for target in report.targets)
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(_writer(folder / f"{name}.parquet", getattr(latest, name), whole_epochs))
            for name in ("focality", "effects")
        }
        for target in report.targets:
            for tables in target.history:
                answers.append(labelled(tables.accuracy, target=target.name))
                sequences.append(labelled(tables.controls[_SEQUENCE_COLUMNS], target=target.name))
                for name, writer in writers.items():
                    _append(writer, labelled(getattr(tables, name), target=target.name))
    return {"accuracy": concat(answers), "sequences": concat(sequences)}


def _writer(path: Path, example: pd.DataFrame, whole_epochs: bool) -> parquet.ParquetWriter:
    epoch, text = pa.int64() if whole_epochs else pa.float64(), pa.dictionary(pa.int32(), pa.string())
    types = {"epoch": epoch, "step": pa.int64(), "layer": pa.int16(), "value": pa.float64()}
    columns = ["target", *example.columns]
    schema = pa.schema([(name, types.get(name, text)) for name in columns])
    return parquet.ParquetWriter(path, schema, use_dictionary=[name for name in columns if name != "value"])


def _append(writer: parquet.ParquetWriter, table: pd.DataFrame) -> None:
    for start in range(0, len(table), 2**20):
        writer.write_table(
            pa.Table.from_pandas(table.iloc[start : start + 2**20], preserve_index=False).cast(writer.schema)
        )
