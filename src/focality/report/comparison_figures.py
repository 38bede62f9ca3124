"""The figures that set targets side by side, each at its last epoch and on the same prompts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from focality.models.published import published
from focality.report.bar_chart import bars
from focality.report.captions import (
    BASELINE,
    INTERVALS,
    MOST_ROWS,
    NULLS,
    WHISKERS,
    by_task,
    focality_panels,
    overview_title,
    symbol,
    with_depth,
)
from focality.report.chart import Chart, Panel, unique
from focality.report.colours import Palette
from focality.report.figure import Figure
from focality.report.line_chart import lines
from focality.report.run_figures import orders
from focality.stats.curves import ALL, Curves, stacked
from focality.stats.differences import OF_EFFECTS
from focality.stats.findings import FAILS, HOLDS, OPPOSITE, SEEN, UNKNOWN
from focality.tasks.shots import FormatSettings

_VERDICTS = {HOLDS: "#332288", SEEN: "#88CCEE", FAILS: "#882255", OPPOSITE: "#CC6677", UNKNOWN: "#BBBBBB"}
_SHARES = (0, 1.02)


def overview(targets: Sequence[Curves], palette: Palette) -> Figure:
    """For each task, accuracy beside the joint effect and the R of the type that has the most roles."""
    accuracy, effects, focality = (stacked(targets, name) for name in ("accuracy", "effects_by_layer", "by_layer"))
    first, plots, legend, tables = targets[0], [], [], []
    for task in {**first.answers, **first.probed}:
        charts, title = [], f"Task {task}"
        if len(rows := accuracy[(accuracy["task"] == task) & (accuracy["subset"] == ALL)]):
            panel = Panel(f"{title}: accuracy", rows, "Accuracy", limits=_SHARES)
            charts.append(bars([panel], "target", "target", 1, colours=palette.targets, marks={"baseline": BASELINE}))
            tables.append(rows.assign(group="accuracy"))
        group = first.probed[task].types[-2] if task in first.probed else ""
        curves = (effects, "joint", "joint effect", "Probability", 0), (focality, group, f"{group} R", "R", 1)
        for table, name, heading, unit, reference in curves:
            if len(rows := table[(table["task"] == task) & (table["group"] == name)]):
                tables.append(rows := with_depth(rows.drop(columns=NULLS, errors="ignore")))
                panel = Panel(f"{title}: {heading}", rows, unit, reference)
                x = "relative depth" if len(targets) > 1 else "layer"
                charts.append(lines([panel], x, "target", 1, colours=palette.targets))
        plots += [replace(chart.plots[0], starts_row=i == 0) for i, chart in enumerate(charts)]
        legend += [replace(key, shape="box") if key.shape == "solid" else key for c in charts for key in c.legend]
    caption, columns = "Whiskers and shading are 95% intervals.", 2
    if len(effects) or len(focality):
        caption, columns = f"Read across a row to see what goes with accuracy. {caption}", 3
    chart = Chart(plots, columns, unique(legend), least_width=300)
    return Figure("overview", overview_title(effects, focality), caption, chart, pd.concat(tables, ignore_index=True))


def accuracy(targets: Sequence[Curves], palette: Palette) -> Figure:
    table = stacked(targets, "accuracy")
    known = [target.name for target in targets if target.about.is_from_train]
    table = table[(table["subset"] == ALL) | table["target"].isin(known)].reset_index(drop=True)
    paper = {t.name: published(t.about.model).accuracy if _is_as_published(t) else {} for t in targets}
    table["paper"] = [
        paper[target].get(task, np.nan) if subset == ALL else np.nan
        for target, task, subset in zip(table["target"], table["task"], table["subset"], strict=True)
    ]
    groups = table.groupby(["subset", "task"], sort=False)
    panels = [Panel(f"Task {task}: {subset}", rows, "Accuracy", limits=_SHARES) for (subset, task), rows in groups]
    marks = {"baseline": BASELINE, "paper": "the paper's Table 1"}
    return Figure(
        "accuracy",
        "Accuracy",
        f"A bar that ends before its dash does worse than giving each template's most common answer. {WHISKERS}",
        bars(panels, "target", "target", 2, colours=palette.targets, marks=marks),
        table,
    )


def _is_as_published(target: Curves) -> bool:
    return target.about.untuned and target.about.prompt_format == FormatSettings()


def accuracy_by_template(targets: Sequence[Curves], palette: Palette) -> Figure:
    table, panels = stacked(targets, "accuracy_by_template"), []
    for task, rows in by_task(table):
        templates = rows["template"].unique()
        title = f"Task {task}: the first {MOST_ROWS} templates" if len(templates) > MOST_ROWS else f"Task {task}"
        panels.append(Panel(title, rows[rows["template"].isin(templates[:MOST_ROWS])], "Accuracy", limits=_SHARES))
    return Figure(
        "accuracy-by-template",
        "Accuracy by template",
        f"Templates differ in how skewed their answers are, so read each bar against its dash. {WHISKERS}",
        bars(panels, "template", "target", 2, colours=palette.targets, marks={"baseline": BASELINE}),
        table,
    )


def side_by_side(table: pd.DataFrame, task: str, palette: Palette) -> Figure:
    by_target = [focality_panels(name, rows) for name, rows in table.groupby("target", sort=False)]
    types = [panel for panels, _ in by_target for panel in panels]
    first, *kappas = (panel for _, panel in by_target)
    panels = [*types, replace(first, starts_row=len(by_target) > 1), *kappas]
    return Figure(
        f"side-by-side-{task}",
        f"Task {task}: focality by layer",
        f"Above 1, a layer favours that type (R) or order (κ) of interaction. Targets share their scales. {INTERVALS}",
        lines(panels, "layer", "group", max(2, len(types)) if len(types) <= 4 else 3, colours=palette.types),
        table,
    )


def by_depth(table: pd.DataFrame, task: str, palette: Palette) -> Figure:
    table = with_depth(table.drop(columns=NULLS))
    panels = [Panel(group, rows, symbol(group)) for group, rows in table.groupby("group", sort=False)]
    chart = lines(panels, "relative depth", "target", 3, colours=palette.targets)
    return Figure(f"by-depth-{task}", f"Task {task}: focality by relative depth", INTERVALS, chart, table)


def compared_accuracy_figures(targets: Sequence[Curves], palette: Palette) -> list[Figure]:
    """`targets` are `Comparison.compared`."""
    return [accuracy(targets, palette), accuracy_by_template(targets, palette)] if targets[0].answers else []


def compared_focality_figures(targets: Sequence[Curves], palette: Palette) -> list[Figure]:
    figures, are_several = [], len(targets) > 1
    for task, rows in by_task(stacked(targets, "by_layer")):
        figures += [by_depth(rows, task, palette)] if are_several else []
        figures.append(side_by_side(rows, task, palette))
        figures.append(orders(stacked(targets, "by_order"), task, "target" if are_several else ""))
    return figures


def difference_figures(table: pd.DataFrame, palette: Palette) -> list[Figure]:
    caption = (
        "They are paired by prompt, so a difference can be clear where the targets' own intervals overlap. Whiskers "
        "are 95% intervals over templates, and over seeds where there are several. They cannot show the luck of a "
        "single run."
    )
    figures = []
    for task, rows in by_task(table):
        kinds = np.where(rows["measure"].str.endswith(OF_EFFECTS), "Answer effects", "R and κ")
        panels = []
        for (kind, band), part in rows.groupby([kinds, "band"], sort=False):
            title = f"{kind} in the {band} layers" if band else "Accuracy"
            unit = "accuracy" if not band else "probability" if kind == "Answer effects" else "R or κ"
            panels.append(Panel(title, part, f"Difference in {unit}", starts_row=band == "early"))
        title = f"Task {task}: the difference from {rows['minus'].iloc[0]}"
        chart = bars(panels, "measure", "target", 3, colours=palette.targets)
        figures.append(Figure(f"differences-{task}", title, caption, chart, rows))
    return figures


def sensitivity_figure(table: pd.DataFrame) -> Figure:
    """`table` has the findings, or a model's own statistic, under each method."""
    table = table.dropna(subset="value")
    groups = table.groupby(["target", "statistic"], sort=False)
    panels = [Panel(f"{target}: {statistic}", rows, "Statistic") for (target, statistic), rows in groups]
    return Figure(
        "sensitivity",
        "The same question under other methods",
        f"A finding is robust if its bars keep their side of 0 whatever the tap, score and mask. {WHISKERS}",
        bars(panels, "method", "verdict", 2, colours=_VERDICTS),
        table,
    )
