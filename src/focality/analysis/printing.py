"""An analysis on the terminal."""

import pandas as pd
from rich.box import SIMPLE_HEAD
from rich.table import Table
from rich.text import Text

from focality.report.figure import COLOURS
from focality.report.page import Report, cell
from focality.report.prompt_figures import PromptStudy
from focality.terminal import console

_SHORTER = {"operand_operator": "both", "context_free": "neither", "low_order": "low κ", "high_order": "high κ"}


def show(report: Report) -> None:
    if report.targets:
        hidden = ["tap", "score", "mask", "baseline", *["target"] * (len(report.targets) == 1)]
        title = "Accuracy, and R and κ in the late layers (both: operand_operator; neither: context_free)"
        _table(title, report.summary.drop(columns=hidden, errors="ignore").rename(columns=_SHORTER))
        if len({target.about.method for target in report.targets}) > 1:
            methods = "; ".join(f"{target.name} by {target.about.method}" for target in report.targets)
            console.print(f"Their focality is not comparable, since they were probed differently: {methods}.\n")
    for target, rows in report.findings.dropna(subset="value").groupby("target", sort=False):
        console.print(f"Findings for {target}, with 95% intervals over templates:")
        for row in rows.itertuples():
            verdict = ", ".join(filter(None, [row.verdict, row.why]))
            console.print(f"  {row.claim}: {verdict} ({cell(row.value)}, {cell(row.low)} to {cell(row.high)})")
    if "sensitivity" in report.checks:
        for (target, statistic), rows in report.checks["sensitivity"].groupby(["target", "statistic"], sort=False):
            _table(f"{target}: {statistic}", rows[["method", "value", "low", "high", "verdict"]])
    if "noise" in report.checks:
        _table("Largest difference from float64", report.checks["noise"])
    for study in report.studies:
        _study(study)


def _study(study: PromptStudy) -> None:
    console.print(f"\n{study.target} continues {study.text!r} with {study.continuation!r}. At layer {study.layer}:")
    colours = {label: COLOURS[role] for label, role in zip(study.game.labels, study.game.roles, strict=True)}
    for found in study.game.top(layer=study.layer):
        words = Text(" ").join(Text(word, colours[word]) for word in found.words)
        console.print(Text.assemble(f"  {found.effect:+.4f}  {found.type:<16}  ", words))


def _table(title: str, table: pd.DataFrame) -> None:
    grid = Table(box=SIMPLE_HEAD, pad_edge=False, padding=0, show_edge=False)
    for name in table.columns:
        is_number = table[name].dtype.kind in "if"
        grid.add_column(name, justify="right" if is_number else "left", overflow="fold", no_wrap=is_number)
    for row in table.itertuples(index=False):
        grid.add_row(*(Text(str(cell(value))) for value in row))
    console.print(f"\n{title}", grid, "", sep="\n")
