"""The figures of one run: how accuracy and focality move as it trains."""

import pandas as pd

from focality.games.roles import CONTEXT_FREE, ORDER_SUMMARIES, TYPES
from focality.report.captions import ACCURACY_RANGE, INTERVALS, by_task, stage_starts, symbol
from focality.report.charts import Panel, heat_maps, lines
from focality.report.effect_figures import effects_by_layer, run_effect_figures
from focality.report.figure import Figure, gradient, type_colours
from focality.report.forgetting_figures import accuracy_figures, by_operation
from focality.stats.curves import ALL, UNTRAINED, Curves

NULLS = ["null_low", "null_high"]
MOST_STOPS = 36  # of a slider over epochs, each of which holds every curve again


def split(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of R and those of κ, without null bands: four in one panel would hide each other."""
    table, is_type = table.drop(columns=NULLS, errors="ignore"), ~table["group"].isin(ORDER_SUMMARIES)
    return table[is_type], table[~is_type]


def timeline(curves: Curves) -> Figure:
    return _timeline(curves, curves.accuracy, curves.effects_by_band, curves.by_band, INTERVALS)


def seeds(runs: list[Curves]) -> Figure:
    """The timeline of runs that differ only in seed."""

    def spread(table: str, *keys: str) -> pd.DataFrame:
        groups = pd.concat(getattr(run, table) for run in runs).groupby(["task", "epoch", *keys], sort=False)
        return groups["value"].agg(value="mean", low="min", high="max").reset_index()

    effects, focality = (spread(table, "band", "group") for table in ("effects_by_band", "by_band"))
    shading = f"Curves are the mean of {len(runs)} seeds, and shading is their range."
    return _timeline(runs[0], spread("accuracy", "subset"), effects, focality, shading)


def _timeline(
    curves: Curves, accuracy: pd.DataFrame, effects: pd.DataFrame, bands: pd.DataFrame, shading: str
) -> Figure:
    accuracy = accuracy[accuracy["subset"] == ALL].assign(group="accuracy")
    joint = effects[effects["group"] == "joint"]
    gaps = [gap.epoch for gap in curves.gaps]
    bands = bands[bands["value"].notna() | bands["epoch"].isin(gaps)]  # a gap breaks the line
    rows: list[list[Panel | None]] = []
    for task, answers in sorted(by_task(accuracy), key=lambda pair: pair[0] not in curves.probed):
        row: list[Panel | None] = [Panel(f"Task {task}: accuracy", answers, "Accuracy", None, ACCURACY_RANGE)]
        if curves.effects:
            effect = Panel(f"Task {task}: joint answer effect", joint[joint["task"] == task], "Probability", 0)
            row.append(effect if task in curves.effects else None)
        if curves.probed:
            types, orders = split(bands[bands["task"] == task])
            focality = Panel(f"Task {task}: R by type", types, "R"), Panel(f"Task {task}: κ by order", orders, "κ")
            row += focality if task in curves.probed else (None, None)
        rows.append(row)
    return Figure(
        "timeline",
        "Accuracy beside answer effects and focality",
        "Read across a row to see what moves when accuracy does. The joint effect is the probability of the answer's "
        "first token that needs the operation and all operands together. Focality of 1 means no preference. "
        "A task has no panel for what was not measured. "
        f"Dotted verticals start a stage, and the slider picks the early, middle or late layers. {shading}",
        lines(
            [panel for row in rows for panel in row],
            "epoch",
            "group",
            len(rows[0]),
            colours=type_colours(bands["group"]) | {"accuracy": "#222222"},
            slider="band" if curves.probed or curves.effects else None,
            start="late",
            rescale=True,
            stages=stage_starts(curves),
        ),
        pd.concat([part for part in (accuracy, joint, bands) if len(part)], ignore_index=True),
    )


def forgetting(curves: Curves) -> Figure:
    table, panels = curves.accuracy, []
    for task, rows in by_task(table):
        baseline = rows[rows["subset"] == ALL].assign(subset="most common answer", value=lambda t: t["baseline"])
        sizes = rows.groupby("subset")["prompts"].max()
        counts = f"{sizes[ALL]} prompts, {sizes.get(UNTRAINED, 0)} with {UNTRAINED}"
        if curves.answers[task]["fact_trained"].isna().all():  # a table that names no facts
            counts = f"{sizes[ALL]} prompts"
        data = pd.concat([rows, baseline.drop(columns=["low", "high"])])
        panels.append(Panel(f"Task {task} ({counts})", data, "Accuracy", None, ACCURACY_RANGE))
    return Figure(
        "forgetting",
        "Learning, forgetting and recovery",
        "A task is being forgotten where its accuracy falls in another task's stage. Facts never trained on, "
        f"in any wording, show what is more than recall. {INTERVALS}",
        lines(panels, "epoch", "subset", 2, stages=stage_starts(curves)),
        table,
    )


def heat(curves: Curves, task: str) -> Figure:
    table = curves.by_layer[curves.by_layer["task"] == task]
    panels = [Panel(group, rows, "Layer", scale=symbol(group)) for group, rows in table.groupby("group", sort=False)]
    return Figure(
        f"heat-{task}",
        f"Task {task}: every layer in every epoch",
        "On a log scale, red is a focus on that type or order, blue is neglect, and white is 1: no preference.",
        heat_maps(panels, "epoch", "layer", 4, ratios=True, stages=stage_starts(curves)),
        table,
    )


def by_layer(curves: Curves) -> Figure:
    panels = []
    for task, rows in by_task(curves.by_layer):
        types, orders = split(rows)
        panels += [Panel(f"Task {task}: by type", types, "R"), Panel(f"Task {task}: by order", orders, "κ")]
    return Figure(
        "by-layer",
        "Focality by layer",
        f"Above 1, a layer favours that type or order of interaction. Drag the slider through the epochs. {INTERVALS}",
        lines(panels, "layer", "group", 2, colours=type_colours(curves.by_layer["group"]), slider="epoch"),
        curves.by_layer,
    )


def stage_ends(curves: Curves) -> Figure:
    names = {0: "before training"} | {stage.end: f"after {stage.name}" for stage in curves.about.stages}
    table = curves.by_layer[
        curves.by_layer["epoch"].isin(names) & ~curves.by_layer["group"].isin([CONTEXT_FREE, "low_order"])
    ]
    is_arithmetic = table["task"].map({task: probed.types == TYPES for task, probed in curves.probed.items()})
    table = table[~is_arithmetic | (table["group"] != "operand")]  # the paper's claims are about the others
    table = table.assign(when=table["epoch"].map(names)).drop(columns=NULLS)
    groups = table.groupby(["task", "group"], sort=False)
    panels = [Panel(f"Task {task}: {group}", rows, symbol(group)) for (task, group), rows in groups]
    return Figure(
        "stage-ends",
        "What each stage leaves behind",
        f"If forgetting undoes what was learnt, a later stage's curve falls back toward the first. {INTERVALS}",
        lines(panels, "layer", "when", 3),
        table,
    )


def orders(table: pd.DataFrame, task: str, by: str = "") -> Figure:
    """κ of every order, in a panel for each length of prompt, and for each value of the column `by`."""
    table = table[table["task"] == task]
    groups = table.groupby(["words", by] if by else ["words"], sort=False)
    panels = [Panel(", ".join([*rest, f"{n} words"]), rows, "κ", scale=str(n)) for (n, *rest), rows in groups]
    panels.sort(key=lambda panel: int(panel.scale or 0))
    colours = gradient(sorted(table["order"].unique()))
    return Figure(
        f"orders-{task}",
        f"Task {task}: κ of every order",
        f"Dark curves are small sets and light ones large; only prompts of one length are averaged. {INTERVALS}",
        lines(panels, "layer", "order", 3, colours=colours, slider=None if by else "epoch", label="order {}".format),
        table,
    )


def controls(curves: Curves) -> Figure:
    plain = curves.by_layer[~curves.by_layer["group"].isin(ORDER_SUMMARIES)]
    table = pd.concat([plain.assign(measure="R"), curves.matched.assign(measure="matched for order")])
    groups = table.groupby(["task", "group"], sort=False)
    return Figure(
        "controls",
        "Is it the roles, or would any words do?",
        "Grey is where R falls 95% of the time when the roles go to random words; only a solid curve outside "
        "it is about those roles. The dashed curve compares each type with sets of the same sizes, "
        "so it is 1 if order explains everything.",
        lines(
            [Panel(f"Task {t}: {g}", rows, "R") for (t, g), rows in groups],
            "layer",
            "group",
            4,
            colours=type_colours(table["group"]),
            dash="measure",
            slider="epoch",
        ),
        table,
    )


def right_and_wrong(curves: Curves) -> Figure:
    table = curves.by_correctness
    groups = table.groupby(["task", "group"], sort=False)
    panels = [Panel(f"Task {task}: {group}", rows, symbol(group)) for (task, group), rows in groups]
    return Figure(
        "right-and-wrong",
        "Right and wrong answers",
        "Where the solid and dashed curves part, focality differs between the prompts answered right and wrong; "
        f"they may also differ in template. A missing curve has no prompts. {INTERVALS}",
        lines(panels, "layer", "group", 3, colours=type_colours(table["group"]), dash="answered", slider="epoch"),
        table,
    )


def control_figures(curves: Curves) -> list[Figure]:
    return ([controls(curves)] if curves.probed else []) + (
        [right_and_wrong(curves)] if len(curves.by_correctness) else []
    )


def run_figures(curves: Curves) -> list[Figure]:
    stops = curves.thinned(MOST_STOPS)
    figures = [timeline(curves)] if curves.probed or curves.effects else []
    figures += [forgetting(curves), *accuracy_figures(curves), *run_effect_figures(curves, stops)]
    if not curves.probed:
        return figures
    return [
        *figures,
        *(heat(curves, task) for task in curves.probed),
        by_layer(stops),
        stage_ends(stops),
        *(orders(stops.by_order, task) for task in curves.probed),
        *control_figures(stops),
    ]


def tracked_figures(curves: Curves) -> dict[str, Figure]:
    """For W&B, which has its own slider: the run so far, and each layer at the latest epoch."""
    figures = {"accuracy": forgetting(curves)}
    latest = curves.at([curves.last_moment])
    if operations := by_operation(curves):
        figures["by_operation"] = operations
    if curves.effects:
        figures |= {"timeline": timeline(curves), "effects_by_layer": effects_by_layer(latest.effects_by_layer)}
    if curves.probed:
        figures |= {"timeline": timeline(curves), "by_layer": by_layer(latest)}
        figures |= {f"orders_{task}": orders(latest.by_order, task) for task in curves.probed}
    return figures
