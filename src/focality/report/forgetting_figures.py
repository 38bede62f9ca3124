"""The figures of what was learnt and forgotten: by task, operation and template, by mistake, and by layer."""

import pandas as pd

from focality.report.axes import moments, named
from focality.report.bar_chart import bars
from focality.report.captions import ACCURACY_RANGE, BASELINE, INTERVALS, MOST_ROWS, by_task, symbol
from focality.report.chart import HEIGHT, Chart, Panel
from focality.report.colours import GREY, INK, in_turn
from focality.report.figure import Figure
from focality.report.heat_chart import heat_maps
from focality.report.line_chart import lines
from focality.report.sliders import over_spans
from focality.stats.changes import CHANGE, FORGOTTEN, RETAINED, span_name
from focality.stats.curves import ALL, UNTRAINED, Curves
from focality.stats.prompt_values import EFFECTS
from focality.tasks.mistakes import FEW_OPERATIONS, KINDS, result_kind

_SUBSETS = {ALL: INK, UNTRAINED: "#AA4499", BASELINE: GREY, FORGOTTEN: "#CC6677", RETAINED: "#44AA99"}


def forgetting(curves: Curves) -> Figure:
    table, panels = curves.accuracy, []
    if not curves.about.is_from_train:  # nobody knows which facts it has seen
        table = table[table["subset"] == ALL]
    for task, rows in by_task(table):
        baseline = rows[rows["subset"] == ALL].assign(subset=BASELINE, value=lambda t: t["baseline"])
        data = pd.concat([rows, baseline.drop(columns=["low", "high"])])
        panels.append(Panel(f"Task {task}", data, "Accuracy", None, ACCURACY_RANGE))
    chart = lines(panels, moments(curves), "subset", 2, colours=_SUBSETS)
    if not curves.about.stages:
        return Figure("accuracy-over-time", f"Accuracy by {curves.about.axis}", INTERVALS, chart, table)
    caption = f"A task is being forgotten where its accuracy falls in another task's stage. {INTERVALS}"
    return Figure("forgetting", "Learning, forgetting and recovery", caption, chart, table)


def by_operation(curves: Curves) -> Figure | None:
    """For the tasks that have few operations. The map by template has the others."""
    table = curves.accuracy_by_operation
    few = [(task, rows) for task, rows in by_task(table) if 1 < rows["operation"].nunique() <= FEW_OPERATIONS]
    if not few:
        return None
    panels = [Panel(f"Task {task}", rows, "Accuracy", None, ACCURACY_RANGE) for task, rows in few]
    caption = f"An operation can be lost while the task's accuracy falls only a little. {INTERVALS}"
    chart = lines(panels, moments(curves), "operation", 2)
    return Figure("by-operation", "Accuracy by operation", caption, chart, table)


def by_template(curves: Curves, task: str) -> Figure:
    table = curves.accuracy_by_template[curves.accuracy_by_template["task"] == task]
    row, names = pd.factorize(table["template"])
    templates = named("row", dict(enumerate(names)), "Template", 20, autorange="reversed")
    panel = Panel("", table.assign(row=row), "Accuracy", None, (0, 1))
    return Figure(
        f"by-template-{task}",
        f"Task {task}: accuracy by template and {curves.about.axis}",
        "White is never right, and dark red is always right. Point at a cell for its interval.",
        heat_maps([panel], moments(curves), templates, 1, max(HEIGHT, 60 + 15 * len(names))),
        table,
    )


def mistakes(curves: Curves) -> Figure | None:
    """At the start and after each stage, or for a model as it is."""
    table = curves.mistakes
    shown = table[table["epoch"].isin([*curves.epochs[[0, -1]], *(stage.end for stage in curves.about.stages)])]
    panels = []
    for task, of_task in by_task(shown):
        if curves.answers[task]["operation"].nunique() > FEW_OPERATIONS:
            of_task = of_task.assign(operation="all", share=of_task["count"] / len(curves.answers[task]))
        shares = of_task.groupby(["task", "epoch", "operation", "mistake"])["share"].sum().reset_index(name="value")
        for i, (epoch, rows) in enumerate(shares.groupby("epoch")):
            title = f"Task {task}, {curves.name_of(epoch)}" if curves.is_run else f"Task {task}"
            panels.append(Panel(title, rows, "Share of its prompts", limits=(0, 1.02), starts_row=i == 0))
    if not panels:
        return None
    caption = "Each wrong answer counts as one kind. The CSV has the most common answers and examples."
    kinds = [*KINDS, *(result_kind(operation) for operation in _few_operations(curves)), *table["mistake"]]
    chart = bars(panels, "operation", "mistake", 4, colours=in_turn(kinds))  # a kind has one colour for all targets
    return Figure("mistakes", "What the model answers instead", caption, chart, table)


def _few_operations(curves: Curves) -> list[str]:
    by_task = [sorted(prompts["operation"].dropna().unique()) for prompts in curves.answers.values()]
    return [operation for operations in by_task if len(operations) <= FEW_OPERATIONS for operation in operations]


def accuracy_figures(curves: Curves) -> list[Figure]:
    if not curves.answers:
        return []
    tasks = [task for task, prompts in curves.answers.items() if 1 < prompts["template"].nunique() <= MOST_ROWS]
    maps = [by_template(curves, task) for task in tasks]
    return list(filter(None, [forgetting(curves), by_operation(curves), *maps, mistakes(curves)]))


def change_figures(curves: Curves, table: pd.DataFrame) -> list[Figure]:
    """`table` is from `changes`, for this run or for a set of seeds like it. Forgetting needs a curriculum."""
    figures, has_fates = [], bool(curves.about.stages)
    for task, rows in by_task(table if has_fates else table[table["subset"] == ALL]):
        change, levels = rows[rows["when"] == CHANGE], rows[(rows["when"] != CHANGE) & (rows["subset"] != ALL)]
        sizes = f"{_sizes(curves, change)} " if has_fates else ""
        title, caption = f"Task {task}: the change of every layer", f"It is paired by prompt. {sizes}{INTERVALS}"
        figures.append(Figure(f"changes-{task}", title, caption, _by_layer(curves, change, None), change))
        if len(levels):
            title = f"Task {task}: forgotten against retained prompts"
            caption = f"Solid curves are before, and dashed ones after. {sizes}{INTERVALS}"
            figures.append(Figure(f"forgotten-{task}", title, caption, _by_layer(curves, levels, "when"), levels))
    return figures


def _sizes(curves: Curves, change: pd.DataFrame) -> str:
    counts = []
    for span, rows in change[change["subset"] == FORGOTTEN].groupby(["start", "end"], sort=False):
        sizes = rows.groupby("measure", sort=False)["prompts"].max()
        by_measure = " and ".join(f"{count} with {measure}" for measure, count in sizes.items())
        counts.append(f"{by_measure if sizes.nunique() > 1 else sizes.iloc[0]} over {span_name(curves, span)}")
    of_seeds = ", in any seed" if change["seeds"].max() > 1 else ""
    return f"Forgotten prompts{of_seeds}: {'; '.join(counts) or 'none'}."


def _by_layer(curves: Curves, table: pd.DataFrame, dash: str | None) -> Chart:
    """It starts at the span with the most forgotten prompts."""
    spans = sorted(set(zip(table["start"].tolist(), table["end"].tolist(), strict=True)))
    forgotten = table[table["subset"] == FORGOTTEN]
    start = forgotten.groupby(["start", "end"])["prompts"].max().idxmax() if len(forgotten) else spans[-1]
    panels = []
    for (measure, group), rows in table.groupby(["measure", "group"], sort=False):
        kind, unit = ("Answer effect", "Probability") if measure == EFFECTS else ("Focality", symbol(group))
        reference = int(bool(dash) and measure != EFFECTS)
        change = "Change of probability" if measure == EFFECTS else f"Change of {unit}"
        panels.append(Panel(f"{kind}: {group}", rows, unit if dash else change, reference))
    return lines(panels, "layer", "subset", 3, colours=_SUBSETS, dash=dash, slider=over_spans(curves, spans, start))
