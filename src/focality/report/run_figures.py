"""The figures of one run: how accuracy and focality move as it trains."""

from collections.abc import Iterator

import pandas as pd

from focality.games.roles import CONTEXT_FREE, ORDER_SUMMARIES, TYPES
from focality.report.charts import Panel, heat_maps, lines
from focality.report.figure import Figure, gradient, type_colours
from focality.stats.curves import ALL, UNTRAINED, Curves

NULLS = ["null_low", "null_high"]
INTERVALS = "Shading is the 95% interval."
ACCURACY_RANGE = (-0.03, 1.1)
MOST_STOPS = 36  # of a slider over epochs, each of which holds every curve again


def split(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of R and those of κ, without null bands: four in one panel would hide each other."""
    table, is_type = table.drop(columns=NULLS, errors="ignore"), ~table["group"].isin(ORDER_SUMMARIES)
    return table[is_type], table[~is_type]


def symbol(group: str) -> str:
    return "κ" if group in ORDER_SUMMARIES else "R"


def by_task(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    return iter(table.groupby("task", sort=False))


def _stages(curves: Curves) -> list[tuple[str, float]]:
    return [(stage.name, stage.start) for stage in curves.about.stages if stage.start < curves.epochs[-1]]


def timeline(curves: Curves) -> Figure:
    return _timeline(curves, curves.accuracy, curves.by_band, INTERVALS)


def seeds(runs: list[Curves]) -> Figure:
    """The timeline of runs that differ only in seed."""

    def spread(table: str, *keys: str) -> pd.DataFrame:
        groups = pd.concat(getattr(run, table) for run in runs).groupby(["task", "epoch", *keys], sort=False)
        return groups["value"].agg(value="mean", low="min", high="max").reset_index()

    shading = f"Curves are the mean of {len(runs)} seeds, and shading is their range."
    return _timeline(runs[0], spread("accuracy", "subset"), spread("by_band", "band", "group"), shading)


def _timeline(curves: Curves, accuracy: pd.DataFrame, bands: pd.DataFrame, shading: str) -> Figure:
    accuracy = accuracy[accuracy["subset"] == ALL].assign(group="accuracy")
    bands = bands[
        bands["value"].notna() | bands["epoch"].isin([gap.epoch for gap in curves.gaps])
    ]  # a gap breaks the line
    panels: list[Panel | None] = []
    for task, rows in sorted(by_task(accuracy), key=lambda pair: pair[0] not in curves.probed):
        types, orders = split(bands[bands["task"] == task])
        focality = (
            Panel(f"Task {task}: focality by type", types, "R"),
            Panel(f"Task {task}: focality by order", orders, "κ"),
        )
        panels.append(Panel(f"Task {task}: accuracy", rows, "Accuracy", None, ACCURACY_RANGE))
        panels += focality if task in curves.probed else (None, None)
    colours = type_colours(bands["group"]) | {"accuracy": "#222222"}
    return Figure(
        "timeline",
        "Accuracy beside focality",
        "Read across a row to see whether focality moves when accuracy does; 1 means no preference. "
        f"Dotted verticals start a stage, and the slider picks the early, middle or late layers. {shading}",
        lines(
            panels,
            "epoch",
            "group",
            3,
            colours=colours,
            slider="band" if curves.probed else None,
            start="middle",
            rescale=True,
            stages=_stages(curves),
        ),
        pd.concat([accuracy, bands], ignore_index=True),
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
        lines(panels, "epoch", "subset", 2, stages=_stages(curves)),
        table,
    )


def heat(curves: Curves, task: str) -> Figure:
    table = curves.by_layer[curves.by_layer["task"] == task]
    panels = [Panel(group, rows, "Layer", scale=symbol(group)) for group, rows in table.groupby("group", sort=False)]
    return Figure(
        f"heat-{task}",
        f"Task {task}: every layer in every epoch",
        "On a log scale, red is a focus on that type or order, blue is neglect, and white is 1: no preference.",
        heat_maps(panels, "epoch", "layer", 4, ratios=True, stages=_stages(curves)),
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
    if not curves.probed:
        return [forgetting(curves)]
    stops = curves.thinned(MOST_STOPS)
    return [
        timeline(curves),
        forgetting(curves),
        *(heat(curves, task) for task in curves.probed),
        by_layer(stops),
        stage_ends(stops),
        *(orders(stops.by_order, task) for task in curves.probed),
        *control_figures(stops),
    ]


def tracked_figures(curves: Curves) -> dict[str, Figure]:
    """For W&B, which has its own slider: the run so far, and each layer at the latest epoch."""
    figures = {"accuracy": forgetting(curves)}
    if curves.probed:
        latest = curves.at([curves.last_moment])
        figures |= {"timeline": timeline(curves), "by_layer": by_layer(latest)}
        figures |= {f"orders_{task}": orders(latest.by_order, task) for task in curves.probed}
    return figures
