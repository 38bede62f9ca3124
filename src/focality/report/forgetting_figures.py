"""The figures of what was learnt and forgotten: by operation and template, by mistake, and by layer."""

import pandas as pd

from focality.report.captions import ACCURACY_RANGE, INTERVALS, by_task, stage_starts, symbol
from focality.report.charts import Panel, bars, heat_maps, lines
from focality.report.figure import Figure, text
from focality.stats.changes import CHANGE, FORGOTTEN, RETAINED
from focality.stats.curves import ALL, Curves
from focality.stats.prompt_values import EFFECTS
from focality.tasks.mistakes import FEW_OPERATIONS

MOST_ROWS = 64  # of a map of accuracy; a file can have a template for each prompt
_FATES = {ALL: "#222222", FORGOTTEN: "#CC6677", RETAINED: "#44AA99"}
_FATE = "A prompt that was right at the first epoch is forgotten if it is wrong at the second, and retained if not."


def by_operation(curves: Curves) -> Figure | None:
    """For the tasks that have few operations. The map by template has the others."""
    table = curves.accuracy_by_operation
    few = [(task, rows) for task, rows in by_task(table) if 1 < rows["operation"].nunique() <= FEW_OPERATIONS]
    if not few:
        return None
    panels = [Panel(f"Task {task}", rows, "Accuracy", None, ACCURACY_RANGE) for task, rows in few]
    caption = f"An operation can be lost while the task's accuracy falls only a little. {INTERVALS}"
    spec = lines(panels, "epoch", "operation", 2, stages=stage_starts(curves))
    return Figure("by-operation", "Accuracy by operation", caption, spec, table)


def by_template(curves: Curves, task: str) -> Figure:
    table = curves.accuracy_by_template[curves.accuracy_by_template["task"] == task]
    row, names = pd.factorize(table["template"])
    ticks = {"tickvals": list(range(len(names))), "ticktext": list(map(text, names)), "autorange": "reversed"}
    panel = Panel("", table.assign(row=row), "Template", scale="Accuracy")
    height = max(120, 15 * len(names))
    return Figure(
        f"by-template-{task}",
        f"Task {task}: accuracy by template in every epoch",
        "White is never right, and dark red is always right. Point at a cell for its interval.",
        heat_maps(
            [panel], "epoch", "row", 1, ratios=False, y_axis=ticks | {"tickmode": "array"}, height=height, reach=1
        ),
        table,
    )


def mistakes(curves: Curves) -> Figure | None:
    """Before training and after each stage, or for a model as it is."""
    table = curves.mistakes
    shown = table[table["epoch"].isin([0, curves.epochs[-1], *(stage.end for stage in curves.about.stages)])]
    panels = []
    for task, of_task in by_task(shown):
        if curves.answers[task]["operation"].nunique() > FEW_OPERATIONS:
            of_task = of_task.assign(operation="all", share=of_task["count"] / len(curves.answers[task]))
        for epoch, rows in of_task.groupby("epoch"):
            shares = rows.groupby(["operation", "mistake"])["share"].sum().rename("value").reset_index()
            title = f"Task {task}" + f", epoch {epoch:.4g}" * curves.is_run
            panels.append(Panel(title, shares, "Share of its prompts", y_range=(0, 1.05)))
    caption = "Each wrong answer counts as one kind. The CSV has the most common answers and examples."
    spec = bars(panels, "operation", "mistake", 3) if panels else None
    return Figure("mistakes", "What the model answers instead", caption, spec, table) if spec else None


def accuracy_figures(curves: Curves) -> list[Figure]:
    tasks = [task for task, prompts in curves.answers.items() if 1 < prompts["template"].nunique() <= MOST_ROWS]
    return list(filter(None, [by_operation(curves), *(by_template(curves, task) for task in tasks), mistakes(curves)]))


def change_figures(table: pd.DataFrame) -> list[Figure]:
    """`table` is from `changes`."""
    figures = []
    for task, rows in by_task(table):
        rows = rows.assign(epochs=[f"{start:.4g} to {end:.4g}" for start, end in rows[["start", "end"]].to_numpy()])
        change, levels = rows[rows["when"] == CHANGE], rows[(rows["when"] != CHANGE) & (rows["subset"] != ALL)]
        fate = f"{_FATE} {_sizes(change)}"
        title, caption = f"Task {task}: the change of every layer", f"It is paired by prompt. {fate} {INTERVALS}"
        figures.append(Figure(f"changes-{task}", title, caption, _by_layer(change, None), change))
        if len(levels):
            title = f"Task {task}: forgotten against retained prompts"
            caption = f"Solid curves are at the first epoch, and dashed ones at the second. {fate} {INTERVALS}"
            figures.append(Figure(f"forgotten-{task}", title, caption, _by_layer(levels, "when"), levels))
    return figures


def _sizes(change: pd.DataFrame) -> str:
    sizes = change[change["subset"] == FORGOTTEN].groupby(["epochs", "measure"], sort=False)["prompts"].max()
    counts = [f"{count} with {measure} over epochs {epochs}" for (epochs, measure), count in sizes.items()]
    return f"Forgotten prompts: {'; '.join(counts) or 'none'}."


def _by_layer(table: pd.DataFrame, dash: str | None) -> dict:
    """The slider starts at the span with the most forgotten prompts."""
    spans, forgotten = table["epochs"].unique(), table[table["subset"] == FORGOTTEN]
    start = forgotten.groupby("epochs")["prompts"].max().idxmax() if len(forgotten) else None
    panels = []
    for (measure, group), rows in table.groupby(["measure", "group"], sort=False):
        kind, label = ("Answer effect", "Probability") if measure == EFFECTS else ("Focality", symbol(group))
        title = f"{kind}: {group}" + f", epochs {spans[0]}" * (len(spans) == 1)
        panels.append(
            Panel(title, rows, label if dash else f"Change of {label}", int(bool(dash) and measure != EFFECTS))
        )
    return lines(panels, "layer", "subset", 3, colours=_FATES, dash=dash, slider="epochs", start=start)
