"""An analysis on the terminal."""

from itertools import groupby

import pandas as pd
from rich.box import SIMPLE_HEAD
from rich.table import Table
from rich.text import Text

from focality.games.roles import CONTEXT, CONTEXT_FREE, ORDER_SUMMARIES, SUMMARIES, Typology
from focality.report.figure import type_colours
from focality.report.page import Report, cell
from focality.report.prompt_figures import PromptStudy, layer_name
from focality.stats.seeds import seed_groups
from focality.terminal import console

_SHORTER = {"operand_operator": "both", "context_free": "neither", "low_order": "low κ", "high_order": "high κ"}


def show(report: Report) -> None:
    for target in report.targets:
        console.print(f"{target.name}: {target.about.method}; format {target.about.prompt_format}")
        for task, of_task in groupby(target.readings, lambda reading: reading.task):
            console.print(f"  Task {task} {next(of_task)}.")
    if report.targets:
        hidden = ["tap", "score", "mask", "format", "baseline", *["target"] * (len(report.targets) == 1)]
        _summary(report.summary.drop(columns=hidden, errors="ignore"))
    for minus, rows in report.differences.groupby("minus"):
        shown = rows[
            ~rows["measure"].isin(["operand", "operator", CONTEXT_FREE, *ORDER_SUMMARIES])
            & rows["band"].isin(["", "late"])
        ]
        title = f"Difference from {minus}, paired by prompt, with 95% intervals (R in the late layers)"
        _table(title, shown[["target", "task", "measure", "value", "low", "high"]])
    for caveat in report.caveats:
        console.print(f"Note: {caveat}")
    # Seeds are shown together. The report also has each alone.
    seeds = [run.name for runs in seed_groups(report.targets).values() for run in runs if run.is_run]
    for target, rows in _without(report.findings, seeds).groupby("target", sort=False):
        console.print(f"Findings for {target}, with 95% intervals over templates and any seeds:")
        for row in rows.itertuples():
            verdict = ", ".join(filter(None, [row.verdict, row.why]))
            found = _interval(row.value, row.low, row.high)
            console.print(f"  {row.claim}\n      {found} on {row.prompts} prompt(s): {verdict}")
            if pd.notna(row.matched):
                console.print(f"      {_interval(row.matched, row.matched_low, row.matched_high)} matched for order")
    if "sensitivity" in report.checks:
        table = _without(report.checks["sensitivity"], seeds)
        if table.empty:
            console.print("--sensitivity has no finding to repeat for this curriculum. Give it a checkpoint instead.")
        for (target, statistic), rows in table.groupby(["target", "statistic"], sort=False):
            _table(f"{target}: {statistic}", rows[["method", "value", "low", "high", "verdict", "matched"]])
    if "noise" in report.checks:
        _table("Largest difference from float64", report.checks["noise"])
    for study in report.studies:
        _study(study)


def _summary(table: pd.DataFrame) -> None:
    """Many types go down the page, where they would not fit across it."""
    keys = [name for name in ("target", "epoch", "task") if name in table]
    if set(table.columns) <= {*keys, "accuracy", *SUMMARIES}:
        title = "Accuracy, and R and κ in the late layers (both: operand_operator; neither: context_free)"
        _table(title, table.rename(columns=_SHORTER))
    else:
        measures = table.set_index(keys).rename_axis(columns="measure").stack().dropna()
        _table("Accuracy, and R and κ in the late layers", measures.rename("value").reset_index())


def _without(findings: pd.DataFrame, targets: list[str]) -> pd.DataFrame:
    return findings[findings["value"].notna() & ~findings["target"].isin(targets)]


def _interval(value: float, low: float, high: float) -> str:
    return f"{cell(value)}" + ("" if pd.isna(low) else f" ({cell(low)} to {cell(high)})")


def _study(study: PromptStudy) -> None:
    where = layer_name(study.game, study.layer)
    console.print(f"\n{study.target} continues {study.text!r} with {study.continuation!r}.")
    console.print(f"It {study.reading} ({study.method}).")
    for role in (CONTEXT, *Typology.of(study.game.roles).roles):
        players = [label for label, its in zip(study.game.labels, study.game.roles, strict=True) if its == role]
        console.print(f"  {role}: {' · '.join(players) or 'none'}")
    console.print(f"At {where}:")
    by_type, width = type_colours(study.game.types), max(map(len, study.game.types))
    colours = {label: by_type[role] for label, role in zip(study.game.labels, study.game.roles, strict=True)}
    for found in study.game.top(layer=study.layer):
        words = Text(" · ").join(Text(word, colours[word]) for word in found.words)
        console.print(Text.assemble(f"  {found.effect:+.4f}  {found.type:<{width}}  ", words or "∅"))


def _table(title: str, table: pd.DataFrame) -> None:
    grid = Table(box=SIMPLE_HEAD, pad_edge=False, padding=0, show_edge=False)
    for name in table.columns:
        is_number = table[name].dtype.kind in "if"
        grid.add_column(name, justify="right" if is_number else "left", overflow="fold", no_wrap=is_number)
    for row in table.itertuples(index=False):
        grid.add_row(*(Text(str(cell(value))) for value in row))
    console.print(f"\n{title}", grid, "", sep="\n")
