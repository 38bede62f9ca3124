"""The figures of answer effects."""

from collections.abc import Sequence

import pandas as pd

from focality.games.answer_effects import PARTS
from focality.report.captions import INTERVALS, by_task, stage_starts
from focality.report.charts import Panel, bars, heat_maps, lines
from focality.report.figure import COLOURS, Figure
from focality.stats.curves import Curves, stacked

_PARTS = (
    "Each layer is read through the model's own head, which chooses among the first tokens of possible answers: for "
    "many models, the first digits. The right one's probability is the sum of four parts: what any prompt of the "
    "wording gets (prior), and what the operands add, the operation, and the two together. The joint effect is the "
    "share of the last part that needs the operation and every operand at once."
)
_ONSET = "It is the first layer that has half of the peak joint effect, if that peak is clearly above 0.01."


def effects_by_layer(table: pd.DataFrame, by: str = "task") -> Figure:
    """A row for each value of the column `by`."""
    panels = []
    for (*names, task), rows in table.groupby(list(dict.fromkeys([by, "task"])), sort=False):
        title = ", ".join([*names, f"task {task}"]) if names else f"Task {task}"
        parts, joint = rows[rows["group"].isin([*PARTS, "total"])], rows[rows["group"] == "joint"]
        panels.append(Panel(f"{title}: the four parts", parts, "Probability", 0, scale=f"parts of {task}"))
        panels.append(Panel(f"{title}: the joint effect", joint, "Probability", 0, scale=f"joint of {task}"))
    spec = lines(panels, "layer", "group", 2, colours=COLOURS, slider="epoch" if by == "task" else None)
    return Figure("effects-by-layer", "Answer effects by layer", f"{_PARTS} {INTERVALS}", spec, table)


def effects_heat(curves: Curves, task: str) -> Figure:
    table = curves.effects_by_layer[curves.effects_by_layer["task"] == task]
    panels = [Panel(group, rows, "Layer", scale="Probability") for group, rows in table.groupby("group", sort=False)]
    return Figure(
        f"effects-heat-{task}",
        f"Task {task}: answer effects at every layer in every epoch",
        "Red adds to the probability of the answer's first token, and blue takes from it. "
        "Point at a cell for its interval.",
        heat_maps(panels, "epoch", "layer", 3, ratios=False, stages=stage_starts(curves)),
        table,
    )


def onset_by_epoch(curves: Curves) -> Figure:
    depth = (0, curves.effects_by_layer["layer"].max() + 1)
    panels = [Panel(f"Task {task}", rows, "Layer", None, depth) for task, rows in by_task(curves.onset)]
    spec = lines(panels, "epoch", "task", 2, stages=stage_starts(curves))
    return Figure("onset", "Where the joint effect sets in", f"{_ONSET} {INTERVALS}", spec, curves.onset)


def run_effect_figures(curves: Curves, stops: Curves) -> list[Figure]:
    """`stops` has the epochs of the slider."""
    if not curves.effects:
        return []
    figures = [effects_by_layer(stops.effects_by_layer), *(effects_heat(curves, task) for task in curves.effects)]
    return figures + ([onset_by_epoch(curves)] if curves.onset["value"].notna().any() else [])


def compared_effect_figures(targets: Sequence[Curves]) -> list[Figure]:
    table, onsets = stacked(targets, "effects_by_layer"), stacked(targets, "onset").dropna(subset="value")
    figures = [effects_by_layer(table, "target")] if len(table) else []
    if len(table) and len(targets) > 1:
        depth = table["layer"] / table.groupby("target")["layer"].transform("max")
        joint = table.assign(**{"relative depth": depth})[table["group"] == "joint"]
        panels = [Panel(f"Task {task}", rows, "Probability", 0) for task, rows in by_task(joint)]
        caption = f"Each layer is placed at its share of its model's depth. {INTERVALS}"
        spec = lines(panels, "relative depth", "target", 2)
        figures.append(Figure("joint-by-depth", "The joint effect by relative depth", caption, spec, joint))
    if len(onsets):
        spec = bars([Panel(f"Task {task}", rows, "Layer") for task, rows in by_task(onsets)], "target", "target", 2)
        caption = f"{_ONSET} Whiskers are 95% intervals."
        figures.append(Figure("onset", "Where the joint effect sets in", caption, spec, onsets))
    return figures
