"""The page's one choice of task, epoch and layer."""

from collections.abc import Sequence
from typing import NamedTuple

from focality.report.chart import Choice, Cursor
from focality.report.figure import Figure
from focality.report.labels import told_apart
from focality.runs.schedule import count_text
from focality.stats.curves import Curves


class Range(NamedTuple):
    name: str  # layer, epoch, step or position
    stops: list[float]
    labels: list[str]
    start: int


class Controls(NamedTuple):
    tasks: list[str]
    ranges: list[Range]


def controls(targets: Sequence[Curves], figures: Sequence[Figure], layer: int | None) -> Controls:
    """They start at the last epoch, and at this layer or the last. What has a single value gets no control."""
    stops: dict[str, dict[float, str]] = {}
    for run in (target for target in targets if target.is_run):
        epochs, is_list = run.epochs.tolist(), run.about.axis == "position"
        names = told_apart([run.name_of(epoch) for epoch in epochs], 24) if is_list else map(count_text, epochs)
        stops.setdefault(run.about.axis, {}).update(zip(epochs, names, strict=True))
    plots = [plot for figure in figures for plot in figure.chart.plots]
    followers: list[Choice | Cursor] = [figure.chart.choice for figure in figures if figure.chart.choice]
    followers += [cursor for plot in plots for cursor in plot.cursors]
    deepest = int(max((each.values[-1] for each in followers if each.follows == "layer"), default=0))
    stops["layer"] = {number: str(number) for number in range(1, deepest + 1)}

    ranges = []
    for word, labels in stops.items():
        values = sorted(labels)
        if len(values) > 1:
            start = layer - 1 if word == "layer" and layer else len(values) - 1
            ranges.append(Range(word, values, [labels[value] for value in values], start))
    tasks = list(dict.fromkeys(plot.task for plot in plots if plot.task))
    return Controls(tasks if len(tasks) > 1 else [], ranges)
