"""A chart as plain data, from which the page, a Plotly figure and a file for a paper are all drawn.

Each panel is a small Plotly spec of its own, so that panels can wrap. It is made of dicts, since Plotly's own classes
take seconds to check a few thousand curves. Any value in it may be `by_stop`, and then depends on the chart's choice.
"""

import textwrap
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import orjson
import pandas as pd

from focality.report.labels import one_line

HEIGHT, LEAST_WIDTH = 215, 210  # of a panel with its axes, in pixels


@dataclass(frozen=True)
class Panel:
    """What a plot is made from."""

    title: str
    data: pd.DataFrame
    unit: str  # the label of its values
    reference: float | None = 1.0  # a thin line where there is no effect
    limits: tuple[float, float] | None = None  # of its values
    scale: str | None = None  # panels with the same scale share their limits
    starts_row: bool = False

    @property
    def task(self) -> str | None:
        return str(self.data["task"].iloc[0]) if "task" in self.data and len(self.data) else None


@dataclass(frozen=True)
class Cursor:
    """A line that shows where one of the page's controls stands."""

    axis: str  # x or y
    follows: str
    values: list[float]
    places: list[float]


@dataclass(frozen=True)
class Plot:
    title: str
    data: Any  # Plotly's traces
    layout: Any
    height: int = HEIGHT
    note: Any = ""  # how many prompts it rests on
    task: str | None = None
    starts_row: bool = False
    cursors: list[Cursor] = field(default_factory=list)
    narrow: Any = ()  # other forms, narrowest first: a `layout` and a `height` for a panel of `below` that width

    def heading(self, characters: int) -> list[str]:
        """Its title and note, in lines of at most that length. It is for a plot from `Chart.at`."""
        lines = textwrap.wrap(one_line(self.title), characters)
        if not self.note:
            return lines
        if lines and len(both := f"{lines[-1]} ({self.note})") <= characters:
            return [*lines[:-1], both]
        return [*lines, f"({self.note})"]


@dataclass(frozen=True)
class Key:
    """An entry of the legend."""

    name: str
    colour: str
    shape: str = "solid"  # a line's dash, "box", or a marker's symbol


@dataclass(frozen=True)
class Choice:
    """The stops of a chart, such as its epochs. One is shown at a time."""

    name: str
    labels: list[str]
    follows: str  # the page's control that moves it: layer, epoch, step or position
    values: list[float]  # for each stop, the least value of that control that picks it
    start: int
    end: float | None = None  # the greatest value of that control, if a stop stands for several

    def stop_at(self, value: float | None) -> int:
        return self.start if value is None else max(0, bisect_right(self.values, value) - 1)


@dataclass(frozen=True)
class Chart:
    plots: list[Plot]
    columns: int  # at most
    legend: list[Key] = field(default_factory=list)
    choice: Choice | None = None
    least_width: int = LEAST_WIDTH  # of a panel

    @classmethod
    def of_stops(cls, charts: Sequence["Chart"], choice: Choice) -> Self:
        """From a chart for each stop, all with the same panels."""
        plots = []
        for versions in zip(*(chart.plots for chart in charts), strict=True):
            parts = {name: by_stop([getattr(each, name) for each in versions]) for name in ("data", "layout", "narrow")}
            plots.append(replace(max(versions, key=lambda plot: plot.height), **parts))
        legend = unique(key for chart in charts for key in chart.legend)
        return cls(plots, charts[0].columns, legend, choice, charts[0].least_width)

    def at(self, stop: int, width: float) -> list[Plot]:
        """Its plots at one stop, of plain lists and dicts, for panels that are so many pixels wide."""
        plots = []
        for plot in self.plots:
            plain = orjson.loads(as_json([plot.data, plot.layout, plot.note, plot.narrow]))
            data, layout, note, narrow = at_stop(plain, stop)
            form = next((form for form in narrow if width < form["below"]), {"layout": layout, "height": plot.height})
            plots.append(replace(plot, data=data, note=note, layout=form["layout"], height=form["height"], narrow=()))
        return plots

    @property
    def page_columns(self) -> int:
        """A single panel does not stretch across a wide page, unless the chart asks for one column."""
        return min(self.columns, max(2, len(self.plots)))

    def columns_in(self, width: float) -> int:
        """Four panels wrap as two and two."""
        fitting = max(1, min(self.columns, len(self.plots), int(width // self.least_width)))
        return 2 if (self.columns, fitting) == (4, 3) and len(self.plots) > 3 else fitting


def in_rows(plots: Sequence[Plot], columns: int) -> list[list[Plot]]:
    rows: list[list[Plot]] = []
    for plot in plots:
        if not rows or plot.starts_row or len(rows[-1]) == columns:
            rows.append([])
        rows[-1].append(plot)
    return rows


def unique(keys: Iterable[Key]) -> list[Key]:
    return list(dict.fromkeys(keys))


def by_stop(values: Any) -> Any:
    """A value for each stop."""
    return {"stops": values} if len(values) > 1 else values[0]


def as_json(content: Any) -> bytes:
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def at_stop(value: Any, stop: int) -> Any:
    """With everything in it that is `by_stop` replaced by that stop's value."""
    if isinstance(value, dict) and "stops" in value:
        return at_stop(value["stops"][stop], stop)
    if isinstance(value, dict):
        return {key: at_stop(each, stop) for key, each in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        return [at_stop(each, stop) for each in value]
    return value
