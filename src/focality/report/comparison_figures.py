"""The figures that set targets side by side, each at its last epoch and on the same prompts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from focality.models.published import published
from focality.report.captions import INTERVALS, by_task, symbol
from focality.report.charts import Panel, bars, lines
from focality.report.effect_figures import compared_effect_figures
from focality.report.figure import Figure, type_colours
from focality.report.run_figures import NULLS, orders, split
from focality.stats.curves import ALL, Curves, stacked
from focality.stats.differences import OF_EFFECTS
from focality.stats.findings import FAILS, HOLDS, OPPOSITE, SEEN, UNKNOWN
from focality.tasks.shots import FormatSettings


def accuracy(targets: Sequence[Curves]) -> Figure:
    table = stacked(targets, "accuracy")
    paper = {t.name: published(t.about.model).accuracy if _is_as_published(t) else {} for t in targets}
    table["paper"] = [
        paper[target].get(task, np.nan) if subset == ALL else np.nan
        for target, task, subset in zip(table["target"], table["task"], table["subset"], strict=True)
    ]
    groups = table.groupby(["subset", "task"], sort=False)
    panels = [Panel(f"Task {task}: {subset}", rows, "Accuracy", y_range=(0, 1.05)) for (subset, task), rows in groups]
    marks = {"baseline": "most common answer", "paper": "the paper's Table 1"}
    return Figure(
        "accuracy",
        "Accuracy",
        "A bar below the black dash does worse than giving each template's most common answer. "
        "Whiskers are 95% intervals.",
        bars(panels, "target", "target", 2, marks=marks),
        table,
    )


def _is_as_published(target: Curves) -> bool:
    return target.about.untuned and target.about.prompt_format == FormatSettings()


def accuracy_by_template(targets: Sequence[Curves]) -> Figure:
    table = stacked(targets, "accuracy_by_template")
    panels = [Panel(f"Task {task}", rows, "Accuracy", y_range=(0, 1.05)) for task, rows in by_task(table)]
    return Figure(
        "accuracy-by-template",
        "Accuracy by template",
        "Templates differ in how skewed their answers are, so read each bar against its black dash.",
        bars(panels, "template", "target", 1, marks={"baseline": "most common answer"}),
        table,
    )


def side_by_side(table: pd.DataFrame, task: str) -> Figure:
    types, kappas = (list(part.groupby("target", sort=False)) for part in split(table))
    columns = len(types) if len(types) <= 4 else 3
    panels: list[Panel | None] = []
    for first in range(0, len(types), columns):  # a row of R, with the same targets' κ under it
        for label, parts in ("R", types), ("κ", kappas):
            row = [Panel(name, rows, label, scale=label) for name, rows in parts[first : first + columns]]
            panels += row + [None] * (columns - len(row))
    return Figure(
        f"side-by-side-{task}",
        f"Task {task}: focality by layer",
        f"Above 1, a layer favours that type (R) or order (κ) of interaction. Targets share their scales. {INTERVALS}",
        lines(panels, "layer", "group", max(2, columns), colours=type_colours(table["group"])),
        table,
    )


def by_depth(table: pd.DataFrame, task: str) -> Figure:
    depth = table["layer"] / table.groupby("target")["layer"].transform("max")
    table = table.drop(columns=NULLS).assign(**{"relative depth": depth})
    panels = [Panel(group, rows, symbol(group)) for group, rows in table.groupby("group", sort=False)]
    return Figure(
        f"by-depth-{task}",
        f"Task {task}: focality by relative depth",
        f"Each layer is placed at its share of its model's depth, so that models of any depth overlay. {INTERVALS}",
        lines(panels, "relative depth", "target", 3),
        table,
    )


def comparison_figures(targets: Sequence[Curves], by_layer: bool = True) -> list[Figure]:
    """`targets` are `Comparison.compared`."""
    figures = [accuracy(targets), accuracy_by_template(targets)] if targets[0].answers else []
    if by_layer:
        figures += compared_effect_figures(targets)
    if by_layer and targets[0].probed:
        for task, rows in by_task(stacked(targets, "by_layer")):
            figures += [side_by_side(rows, task), *([by_depth(rows, task)] if len(targets) > 1 else [])]
            figures.append(orders(stacked(targets, "by_order"), task, "target"))
    return figures


def difference_figures(table: pd.DataFrame) -> list[Figure]:
    caption = (
        "Paired by prompt, so a difference can be clear where the targets' own intervals overlap. Whiskers are 95% "
        "intervals over templates, and over seeds where there are several. They cannot show the luck of a single run."
    )
    figures = []
    for task, rows in by_task(table):
        kinds = np.where(rows["measure"].str.endswith(OF_EFFECTS), "Answer effects", "R and κ")
        panels = [
            Panel(f"{kind} in the {band} layers" if band else "Accuracy", part, "Difference")
            for (kind, band), part in rows.groupby([kinds, "band"], sort=False)
        ]
        title = f"Task {task}: the difference from {rows['minus'].iloc[0]}"
        figures.append(Figure(f"differences-{task}", title, caption, bars(panels, "measure", "target", 1), rows))
    return figures


def sensitivity_figure(table: pd.DataFrame) -> Figure:
    """`table` has the findings, or a model's own statistic, under each method."""
    table = table.dropna(subset="value")
    groups = table.groupby(["target", "statistic"], sort=False)
    panels = [Panel(f"{target}: {statistic}", rows, "Statistic") for (target, statistic), rows in groups]
    return Figure(
        "sensitivity",
        "The same question under other methods",
        "A finding is robust if its bars keep their side of 0 whatever the tap, score and mask. "
        "Whiskers are 95% intervals.",
        bars(
            panels,
            "method",
            "verdict",
            1,
            colours={HOLDS: "#332288", SEEN: "#88CCEE", FAILS: "#882255", OPPOSITE: "#CC6677", UNKNOWN: "#BBBBBB"},
        ),
        table,
    )
