"""An analysis on the terminal."""

import pandas as pd
from rich.box import SIMPLE_HEAD
from rich.table import Table
from rich.text import Text

from focality.games.focality import ROLES
from focality.report.figure import COLOURS
from focality.report.page import Report, cell
from focality.report.prompt_figures import PromptStudy, layer_name
from focality.stats.seeds import seed_groups
from focality.terminal import console

_SHORTER = {"operand_operator": "both", "context_free": "neither", "low_order": "low κ", "high_order": "high κ"}


def show(report: Report) -> None:
    if report.targets:
        hidden = ["tap", "score", "mask", "baseline", *["target"] * (len(report.targets) == 1)]
        title = "Accuracy, and R and κ in the late layers (both: operand_operator; neither: context_free)"
        _table(title, report.summary.drop(columns=hidden, errors="ignore").rename(columns=_SHORTER))
    for minus, rows in report.differences.groupby("minus"):
        shown = rows[rows["measure"].isin(["accuracy", "operand_operator"]) & rows["band"].isin(["", "late"])]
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
        for (target, statistic), rows in table.groupby(["target", "statistic"], sort=False):
            _table(f"{target}: {statistic}", rows[["method", "value", "low", "high", "verdict", "matched"]])
    if "noise" in report.checks:
        _table("Largest difference from float64", report.checks["noise"])
    for study in report.studies:
        _study(study)


def _without(findings: pd.DataFrame, targets: list[str]) -> pd.DataFrame:
    return findings[findings["value"].notna() & ~findings["target"].isin(targets)]


def _interval(value: float, low: float, high: float) -> str:
    return f"{cell(value)}" + ("" if pd.isna(low) else f" ({cell(low)} to {cell(high)})")


def _study(study: PromptStudy) -> None:
    where = layer_name(study.game, study.layer)
    console.print(f"\n{study.target} continues {study.text!r} with {study.continuation!r}.")
    for role in ROLES:
        players = [label for label, its in zip(study.game.labels, study.game.roles, strict=True) if its == role]
        console.print(f"  {role}: {' · '.join(players) or 'none'}")
    console.print(f"At {where}:")
    colours = {label: COLOURS[role] for label, role in zip(study.game.labels, study.game.roles, strict=True)}
    for found in study.game.top(layer=study.layer):
        words = Text(" · ").join(Text(word, colours[word]) for word in found.words)
        console.print(Text.assemble(f"  {found.effect:+.4f}  {found.type:<16}  ", words or "∅"))


def _table(title: str, table: pd.DataFrame) -> None:
    grid = Table(box=SIMPLE_HEAD, pad_edge=False, padding=0, show_edge=False)
    for name in table.columns:
        is_number = table[name].dtype.kind in "if"
        grid.add_column(name, justify="right" if is_number else "left", overflow="fold", no_wrap=is_number)
    for row in table.itertuples(index=False):
        grid.add_row(*(Text(str(cell(value))) for value in row))
    console.print(f"\n{title}", grid, "", sep="\n")
