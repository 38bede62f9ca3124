"""The figures of one run: how accuracy and focality move as it trains."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from focality.games.roles import CONTEXT_FREE, ORDER_SUMMARIES, TYPES
from focality.report.axes import moments
from focality.report.captions import ACCURACY_RANGE, INTERVALS, NULLS, by_task, focality_panels, overview_title, symbol
from focality.report.chart import Panel
from focality.report.colours import Palette, gradient
from focality.report.effect_figures import effects_by_layer
from focality.report.figure import Figure
from focality.report.forgetting_figures import by_operation, forgetting
from focality.report.heat_chart import heat_maps
from focality.report.line_chart import Slider, lines
from focality.report.sliders import over_bands, over_moments
from focality.stats.curves import Curves
from focality.stats.seed_means import mean_accuracy, mean_effects_by_band, mean_focality_by_band

MOST_STOPS = 36  # of a choice of epoch, each of which holds every curve again


def timeline(seeds: Sequence[Curves], palette: Palette) -> Figure:
    """Of a run, or of runs that differ only in seed."""
    run = seeds[0]
    accuracy = mean_accuracy(seeds).assign(group="accuracy")
    effects = mean_effects_by_band(seeds)
    joint = effects[effects["group"] == "joint"]
    focality = mean_focality_by_band(seeds)
    is_gap = focality["epoch"].isin([gap.epoch for seed in seeds for gap in seed.gaps])
    focality = focality[focality["value"].notna() | is_gap]  # a type that no prompt has gets no curve

    rows = []
    for task in dict.fromkeys([*run.probed, *run.answers]):
        row, title = [], f"Task {task}"
        if len(own := accuracy[accuracy["task"] == task]):
            row.append(Panel(f"{title}: accuracy", own, "Accuracy", None, ACCURACY_RANGE))
        if len(own := joint[joint["task"] == task]):
            row.append(Panel(f"{title}: joint effect", own, "Probability", 0))
        if len(own := focality[focality["task"] == task]):
            types, orders = focality_panels(title, own)
            row += [*types, orders]
        rows.append([replace(panel, starts_row=i == 0) for i, panel in enumerate(row)])
    layers = max([run.about.layers, *(len(each.by_layer.value) for each in run.effects.values())])
    slider = over_bands(layers) if len(joint) or len(focality) else None
    panels = [panel for row in rows for panel in row]
    columns = min(4, max(2, *map(len, rows)))
    chart = lines(panels, moments(run), "group", columns, colours=palette.types, slider=slider)

    caption = INTERVALS
    if len(seeds) > 1:
        caption = (
            f"Curves are the mean of {len(seeds)} seeds, and shading is its 95% interval over templates and seeds."
        )
    if run.about.stages:
        caption = f"Stages are named above each panel. {caption}"
    if slider:
        caption = f"Read across a row to see what moves when accuracy does. {caption}"
    table = pd.concat([part for part in (accuracy, joint, focality) if len(part)], ignore_index=True)
    return Figure("timeline", overview_title(joint, focality), caption, chart, table)


def heat(curves: Curves, task: str) -> Figure:
    table = curves.by_layer[curves.by_layer["task"] == task]
    groups = table.groupby("group", sort=False)
    panels = [Panel(group, rows, symbol(group), scale=symbol(group)) for group, rows in groups]
    return Figure(
        f"heat-{task}",
        f"Task {task}: focality by layer and {curves.about.axis}",
        "On a log scale, red is a focus on that type or order, blue is neglect, and white is 1: no preference.",
        heat_maps(panels, moments(curves), "layer", 3),
        table,
    )


def by_layer(curves: Curves, palette: Palette) -> Figure:
    panels = []
    for task, rows in by_task(curves.by_layer):
        (first, *types), orders = focality_panels(f"Task {task}", rows)
        panels += [replace(first, starts_row=True), *types, orders]
    return Figure(
        "by-layer",
        "Focality by layer",
        f"Above 1, a layer favours that type or order of interaction. {INTERVALS}",
        lines(panels, "layer", "group", 2, colours=palette.types, slider=over_moments(curves)),
        curves.by_layer,
    )


def stage_ends(curves: Curves) -> Figure:
    """Without stages, the first moment and the last."""
    names: dict[float, str] = {0: "before training"} | {s.end: f"after {s.name}" for s in curves.about.stages}
    names.setdefault(curves.last_moment.epoch, curves.name_of(curves.last_moment.epoch))  # of an unfinished stage
    title = "What each stage leaves behind"
    caption = "If forgetting undoes what was learnt, a later stage's curve falls back toward the first."
    if not curves.about.stages:
        ends = next(iter(curves.measured)).epoch, curves.last_moment.epoch
        names = {epoch: curves.name_of(epoch) for epoch in ends}
        title = f"Focality at the first and the last {curves.about.axis}"
        caption = "Where the curves part, focality has changed."
    table = curves.by_layer[curves.by_layer["epoch"].isin(names)]
    table = table[~table["group"].isin([CONTEXT_FREE, "low_order"])]
    is_arithmetic = table["task"].map({task: probed.types == TYPES for task, probed in curves.probed.items()})
    table = table[~is_arithmetic | (table["group"] != "operand")]  # the paper's claims are about the others
    table = table.assign(when=table["epoch"].map(names)).drop(columns=NULLS)
    groups = table.groupby(["task", "group"], sort=False)
    panels = [Panel(f"Task {task}: {group}", rows, symbol(group)) for (task, group), rows in groups]
    name = "stage-ends" if curves.about.stages else "first-and-last"
    return Figure(name, title, f"{caption} {INTERVALS}", lines(panels, "layer", "when", 3), table)


def orders(table: pd.DataFrame, task: str, by: str = "", slider: Slider | None = None) -> Figure:
    """κ of every order, in a panel for each length of prompt, and for each value of the column `by`."""
    table = table[table["task"] == task]
    groups = table.groupby(["words", by] if by else ["words"], sort=False)
    panels = [Panel(", ".join([*rest, f"{n} words"]), rows, "κ", scale=str(n)) for (n, *rest), rows in groups]
    panels.sort(key=lambda panel: int(panel.scale or 0))
    colours = gradient(sorted(table["order"].unique()))
    return Figure(
        f"orders-{task}",
        f"Task {task}: κ of every order",
        f"Purple curves are small sets and yellow ones large. Only prompts of one length are averaged. {INTERVALS}",
        lines(panels, "layer", "order", 3, colours=colours, slider=slider, label="order {}".format),
        table,
    )


def controls(curves: Curves, palette: Palette) -> Figure:
    plain = curves.by_layer[~curves.by_layer["group"].isin(ORDER_SUMMARIES)]
    table = pd.concat([plain.assign(measure="R"), curves.matched.assign(measure="matched for order")])
    panels = [Panel(f"Task {t}: {g}", rows, "R") for (t, g), rows in table.groupby(["task", "group"], sort=False)]
    return Figure(
        "controls",
        "R against shuffled roles and matched orders",
        "Grey is where R falls 95% of the time when the roles go to random words. Only a solid curve outside "
        "it is about those roles. The dashed curve is matched for order.",
        lines(panels, "layer", "group", 4, colours=palette.types, dash="measure", slider=over_moments(curves)),
        table,
    )


def right_and_wrong(curves: Curves, palette: Palette) -> Figure:
    table = curves.by_correctness
    groups = table.groupby(["task", "group"], sort=False)
    panels = [Panel(f"Task {task}: {group}", rows, symbol(group)) for (task, group), rows in groups]
    return Figure(
        "right-and-wrong",
        "Focality of right and wrong answers",
        "Where the solid and dashed curves part, focality differs between the prompts answered right and wrong. "
        f"They may also differ in template. A missing curve has no prompts. {INTERVALS}",
        lines(panels, "layer", "group", 3, colours=palette.types, dash="answered", slider=over_moments(curves)),
        table,
    )


def control_figures(curves: Curves, palette: Palette) -> list[Figure]:
    figures = [controls(curves, palette)] if curves.probed else []
    return figures + ([right_and_wrong(curves, palette)] if len(curves.by_correctness) else [])


def focality_figures(curves: Curves, stops: Curves, palette: Palette) -> list[Figure]:
    """`stops` has the epochs that can be chosen."""
    if not curves.probed:
        return []
    return [
        by_layer(stops, palette),
        *(heat(curves, task) for task in curves.probed),
        *(orders(stops.by_order, task, slider=over_moments(stops)) for task in curves.probed),
    ]


def tracked_figures(curves: Curves) -> dict[str, Figure]:
    """For W&B, which has its own slider: the run so far, and each layer at the latest epoch."""
    palette, latest = Palette.of([curves]), curves.at([curves.last_moment])
    so_far = {
        "timeline": timeline([curves], palette) if curves.answers or curves.probed else None,
        "accuracy": forgetting(curves) if curves.answers else None,
        "by_operation": by_operation(curves),
    }
    now = {f"orders_{task}": orders(latest.by_order, task) for task in curves.probed}
    if curves.effects:
        now["effects_by_layer"] = effects_by_layer(latest.effects_by_layer)
    if curves.probed:
        now["by_layer"] = by_layer(latest, palette)
    when = f"{curves.name}; {curves.name_of(curves.last_moment.epoch)}"
    figures = {name: replace(figure, subject=curves.name) for name, figure in so_far.items() if figure}
    return figures | {name: replace(figure, subject=when) for name, figure in now.items()}
