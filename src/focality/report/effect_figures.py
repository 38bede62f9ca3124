"""The figures of answer effects."""

from collections.abc import Sequence

import pandas as pd

from focality.games.answer_effects import PARTS
from focality.report.axes import moments
from focality.report.bar_chart import bars
from focality.report.captions import INTERVALS, WHISKERS, by_task, with_depth
from focality.report.chart import Panel
from focality.report.colours import COLOURS, Palette
from focality.report.figure import Figure
from focality.report.heat_chart import heat_maps
from focality.report.line_chart import Slider, lines
from focality.report.sliders import over_moments
from focality.stats.curves import Curves, stacked

_PARTS = (
    "The total is the probability of the answer's first token. It is the sum of four parts: what any prompt of the "
    "wording gets (prior), and what the operands add, the operation (operator), and the two together. The joint "
    "effect is a share of that last part."
)
_ONSET = "It is the first layer that has half of the peak joint effect, if that peak is clearly above 0.01."


def effects_by_layer(table: pd.DataFrame, by: str = "task", slider: Slider | None = None) -> Figure:
    """A row for each value of the column `by`."""
    panels = []
    for (*names, task), rows in table.groupby(list(dict.fromkeys([by, "task"])), sort=False):
        title = ", ".join([*names, f"task {task}"]) if names else f"Task {task}"
        parts, joint = rows[rows["group"].isin([*PARTS, "total"])], rows[rows["group"] == "joint"]
        panels.append(Panel(f"{title}: the four parts", parts, "Probability", 0, scale=f"parts of {task}"))
        panels.append(Panel(f"{title}: the joint effect", joint, "Probability", 0, scale=f"joint of {task}"))
    chart = lines(panels, "layer", "group", 2, colours=COLOURS, slider=slider)
    return Figure("effects-by-layer", "Answer effects by layer", f"{_PARTS} {INTERVALS}", chart, table)


def effects_heat(curves: Curves, task: str) -> Figure:
    table = curves.effects_by_layer[curves.effects_by_layer["task"] == task]
    panels = [Panel(group, rows, "Probability", 0) for group, rows in table.groupby("group", sort=False)]
    return Figure(
        f"effects-heat-{task}",
        f"Task {task}: answer effects by layer and {curves.about.axis}",
        "Red adds to the probability of the answer's first token, and blue takes from it. "
        "Point at a cell for its interval.",
        heat_maps(panels, moments(curves), "layer", 3),
        table,
    )


def onset_by_epoch(curves: Curves) -> Figure:
    depth = (0, float(curves.effects_by_layer["layer"].max() + 1))
    onsets = by_task(curves.onset.assign(group="joint"))
    panels = [Panel(f"Task {task}", rows, "Layer", None, depth) for task, rows in onsets if rows["value"].notna().any()]
    chart = lines(panels, moments(curves), "group", 2, colours=COLOURS)
    return Figure("onset", "Where the joint effect sets in", f"{_ONSET} {INTERVALS}", chart, curves.onset)


def run_effect_figures(curves: Curves, stops: Curves) -> list[Figure]:
    """`stops` has the epochs that can be chosen."""
    if not curves.effects:
        return []
    figures = [effects_by_layer(stops.effects_by_layer, slider=over_moments(stops))]
    figures += [effects_heat(curves, task) for task in curves.effects]
    return figures + ([onset_by_epoch(curves)] if curves.onset["value"].notna().any() else [])


def compared_effect_figures(targets: Sequence[Curves], palette: Palette) -> list[Figure]:
    table, onsets = stacked(targets, "effects_by_layer"), stacked(targets, "onset").dropna(subset="value")
    figures = []
    if len(table) and len(targets) > 1:
        joint = with_depth(table)[table["group"] == "joint"]
        panels = [Panel(f"Task {task}", rows, "Probability", 0) for task, rows in by_task(joint)]
        chart = lines(panels, "relative depth", "target", 2, colours=palette.targets)
        figures.append(Figure("joint-by-depth", "The joint effect by relative depth", INTERVALS, chart, joint))
    if len(table):
        figures.append(effects_by_layer(table, "target" if len(targets) > 1 else "task"))
    if len(onsets):
        panels = [Panel(f"Task {task}", rows, "Layer") for task, rows in by_task(onsets)]
        chart = bars(panels, "target", "target", 2, colours=palette.targets)
        figures.append(Figure("onset", "Where the joint effect sets in", f"{_ONSET} {WHISKERS}", chart, onsets))
    return figures
