"""An axis of a plot: where its values lie, and what they are called."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from focality.report.chart import Cursor
from focality.report.colours import GREY, INK
from focality.report.labels import shortened, text, told_apart, wrapped
from focality.runs.about import StageSpan
from focality.runs.schedule import count_text
from focality.stats.curves import Curves

HOVER_WIDTH = 36  # characters
_LEAST_CHARACTERS = 28  # of a stage's name, across the narrowest plot
_MOST_LOG_TICKS, _MOST_NAMED_TICKS = 4, 12
_STYLE = {
    "gridcolor": "#EEEEEE",
    "linecolor": "#888888",
    "showline": True,
    "ticks": "outside",
    "ticklen": 3,
    "zeroline": False,
    "automargin": True,
    "exponentformat": "none",
    "separatethousands": True,
}


@dataclass(frozen=True)
class Axis:
    column: str  # of a panel's table
    label: str
    values: np.ndarray  # in order
    places: np.ndarray  # where each is drawn
    names: list[str]  # of each, as a hover says it
    options: dict[str, Any] = field(default_factory=dict)  # Plotly's
    follows: str | None = None  # the page's control that moves along it
    stages: Sequence[StageSpan] = ()

    @property
    def is_slanted(self) -> bool:
        return bool(self.options.get("tickangle"))

    def only(self, chosen: np.ndarray) -> "Axis":
        names = list(compress(self.names, chosen))
        return replace(self, values=self.values[chosen], places=self.places[chosen], names=names)

    def place(self, value: float) -> float:
        return float(np.interp(value, self.values, self.places))

    def cursors(self, direction: str) -> list[Cursor]:
        return [Cursor(direction, self.follows, self.values.tolist(), self.places.tolist())] if self.follows else []

    def spec(self, **options: Any) -> dict[str, Any]:
        return axis_spec(self.label, **(self.options | options))

    def edges(self) -> np.ndarray:
        """Of a heat map's cells."""
        if len(self.places) == 1:
            return self.places + np.array([-0.5, 0.5])
        middles = (self.places[1:] + self.places[:-1]) / 2
        return np.concatenate([2 * self.places[:1] - middles[:1], middles, 2 * self.places[-1:] - middles[-1:]])


def axis_spec(label: str, **options: Any) -> dict[str, Any]:
    return _STYLE | {"title": {"text": text(label), "standoff": 5}} | options


def numbered(column: str, values: Any, label: str = "") -> Axis:
    values, label = np.unique(np.asarray(values, float)), label or column.capitalize()
    is_short = len(values) and 1 <= np.ptp(values) <= 8  # it would get a tick at layer 1.5
    names = [f"{label} {count_text(value)}" for value in values.tolist()]
    follows = "layer" if column == "layer" else None
    return Axis(column, label, values, values, names, {"dtick": 1} if is_short else {}, follows)


def named(column: str, names: Mapping[Any, object], label: str, most: int = 12, **options: Any) -> Axis:
    """For a column of numbers that stand for names. A tick has at most so many characters, and a hover has all."""
    values = np.array(sorted(names), float)
    in_order = [names[value] for value in sorted(names)]
    ticks = {
        "tickvals": values.tolist(),
        "ticktext": [text(name) for name in told_apart(in_order, most)],
        "tickfont": {"size": 10},
        "ticklabeloverflow": "allow",  # Plotly would drop a slanted name, and not make room for it
    }
    hovers = [wrapped(f"{label} {name}", HOVER_WIDTH) for name in in_order]
    return Axis(column, label, values, values, hovers, ticks | options)


def logarithmic(axis: Axis) -> Axis:
    """0 stands a little to the left of the least value above it."""
    powers = np.log10(axis.values[axis.values > 0])
    decades = np.arange(np.ceil(powers[0]), np.floor(powers[-1]) + 1)
    every = max(1, math.ceil(len(decades) / _MOST_LOG_TICKS))
    decades = np.sort(decades[::-every])
    ticks = {float(decade): _power_of_ten(int(decade)) for decade in decades}
    if axis.values[0] == 0:
        zero = float(powers[0] - np.ptp(powers) / 10)
        powers, ticks = np.append(zero, powers), {zero: "0"} | ticks
    options = {"tickvals": list(ticks), "ticktext": list(ticks.values()), "tickangle": 0}
    return replace(axis, label=f"{axis.label} (log scale)", places=powers.round(4), options=options)


def _power_of_ten(power: int) -> str:
    """Short, so that four fit under a heat map in a paper's column.

    >>> [_power_of_ten(power) for power in (-2, 2, 3, 5, 6)]
    ['0.01', '100', '1k', '100k', '1M']
    """
    thousands = min(max(power // 3, 0), 3)
    return count_text(10 ** (power - 3 * thousands)) + ("", "k", "M", "B")[thousands]


def moments(curves: Curves) -> Axis:
    """A run's epochs, a model's steps, or the targets of a list."""
    word, epochs = curves.about.axis, curves.epochs.tolist()
    if word == "position":
        axis = named("epoch", {epoch: curves.name_of(epoch) for epoch in epochs}, "Target", 22, tickangle=-35)
        every = math.ceil(len(epochs) / _MOST_NAMED_TICKS)
        ticks = {name: axis.options[name][::every] for name in ("tickvals", "ticktext")}
        return replace(axis, options=axis.options | ticks, follows=word)
    stages = [stage for stage in curves.about.stages if stage.start < epochs[-1]]
    axis = replace(numbered("epoch", epochs, word.capitalize()), follows=word, stages=stages)
    return logarithmic(axis) if _is_crowded_near_zero(axis.values) else axis


def _is_crowded_near_zero(values: np.ndarray) -> bool:
    """Evenly spaced values keep a linear axis, however many there are."""
    positive = values[values > 0]
    if len(positive) < 2 or positive[-1] < 100 * positive[0]:
        return False
    return bool(np.quantile(positive, 0.25, method="lower") < positive[-1] / 20)


def rule(direction: str, at: float) -> dict[str, Any]:
    """A dotted line across a plot, at a place on its x or y axis."""
    other = "y" if direction == "x" else "x"
    ends = {f"{direction}ref": direction, f"{direction}0": at, f"{direction}1": at}
    ends |= {f"{other}ref": f"{other} domain", f"{other}0": 0, f"{other}1": 1}
    return {"type": "line", "line": {"color": GREY, "width": 1, "dash": "dot"}} | ends


def _stage_labels(axis: Axis) -> Iterator[dict[str, Any]]:
    """A name may be wider than its stage, where the names beside it leave room."""
    names = [stage.name if len(axis.stages) > 1 else f"stage {stage.name}" for stage in axis.stages]
    ends = np.array([[axis.place(stage.start), axis.place(stage.end)] for stage in axis.stages]).reshape(-1, 2)
    characters = _LEAST_CHARACTERS * np.diff(ends).ravel() / (np.ptp(axis.places) or 1)
    spare = np.pad(characters - [len(name) + 1 for name in names], 1, constant_values=4).clip(0)
    for i, (stage, name) in enumerate(zip(axis.stages, names, strict=True)):
        room = max(2, int(characters[i] + min(spare[i], spare[i + 2])))
        label = {"text": text(shortened(name, room)), "hovertext": text(f"Stage {stage.name}")}
        yield above(label | {"font": {"size": 10, "color": "#555555"}}, float(ends[i].mean()))


def layout(
    x: dict[str, Any], y: dict[str, Any], rules: Sequence[dict[str, Any]] = (), staged: Axis | None = None
) -> dict[str, Any]:
    """Of one plot. The stages of the axis `staged` are named above the plot, where they cover nothing."""
    shapes, labels = list(rules), []
    if staged:
        shapes += [rule("x", staged.place(stage.start)) for stage in staged.stages if stage.start]
        labels = list(_stage_labels(staged))
    return {
        "xaxis": x,
        "yaxis": y,
        "shapes": shapes,
        "annotations": labels,
        "margin": {"l": 50, "r": 12, "t": 18 if labels else 8, "b": 38},
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 12, "color": INK},
        "showlegend": False,
        "barmode": "overlay",
        "hovermode": "closest",
    }


def above(label: dict[str, Any], x: float) -> dict[str, Any]:
    return label | {"x": x, "xref": "x", "y": 1, "yref": "y domain", "yanchor": "bottom", "showarrow": False}
