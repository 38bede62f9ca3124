"""Tidy tables as bars. They lie across the page, so that a long name has room beside them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from focality.report.axes import HOVER_WIDTH, axis_spec, layout, rule
from focality.report.chart import Chart, Key, Panel, Plot, unique
from focality.report.colours import INK, in_turn
from focality.report.labels import numbers, shortened, text, wrapped
from focality.report.line_chart import prompts_note

_SYMBOLS = ("line-ns-open", "diamond-open")
NAME_WIDTH = 24  # characters in a line of a bar's name


def name_label(name: object) -> str:
    return wrapped(shortened(name, 4 * NAME_WIDTH - 10), NAME_WIDTH)


def bars(
    panels: Sequence[Panel],
    category: str,
    series: str,
    columns: int,
    *,
    colours: Mapping[Any, str] | None = None,
    marks: Mapping[str, str] | None = None,
    label: Callable[[Any], str] = name_label,
) -> Chart:
    """Bars of `value` with their intervals. `marks` maps further columns to their names in the legend."""
    colours = colours or in_turn(name for panel in panels for name in panel.data[series].unique())
    marked = {
        column: Key(name, INK, symbol) for (column, name), symbol in zip((marks or {}).items(), _SYMBOLS, strict=False)
    }
    plots = [_plot(panel, category, series, colours, marked, label) for panel in panels]
    legend = [Key(str(name), colours[name], "box") for panel in panels for name in panel.data[series].unique()]
    legend += [key for column, key in marked.items() if any(panel.data[column].notna().any() for panel in panels)]
    return Chart(plots, columns, unique(legend), least_width=300)


def _plot(
    panel: Panel,
    category: str,
    series: str,
    colours: Mapping[Any, str],
    marks: Mapping[str, Key],
    label: Callable[[Any], str],
) -> Plot:
    table = panel.data
    row, names = pd.factorize(table[category])
    # Bars stand side by side only where several series share a row.
    sharing = np.bincount(row)
    rank = np.empty(len(row))
    rank[np.argsort(row, kind="stable")] = np.concatenate([np.arange(count) for count in sharing])
    thickness = 0.8 / sharing.max()
    at = numbers(row + thickness * (rank - (sharing[row] - 1) / 2))

    cells = {name: table[name].to_numpy(float) for name in ("value", "low", "high", "prompts", *marks) if name in table}
    cells |= {"at": at, "text": np.array([wrapped(name, HOVER_WIDTH) for name in names], object)[row]}
    own, keys = pd.factorize(table[series])
    traces = []
    for i, key in enumerate(keys):
        bar = _bar(str(key), {name: values[own == i] for name, values in cells.items()}, panel.unit, series != category)
        traces.append(bar | {"width": thickness, "marker": {"color": colours[key], "opacity": 0.8}})
    traces += _marks(cells, marks, panel.unit, min(12, 4 + 12 / sharing.max()))

    labels = list(map(label, names))
    lines = 1 + max(each.count("<br>") for each in labels)
    ticks = {"tickvals": list(range(len(names))), "ticktext": labels, "tickfont": {"size": 11}, "ticks": ""}
    down = axis_spec("", **ticks, range=[len(names) - 0.4, -0.6], showgrid=False)
    across = axis_spec(panel.unit, **({"range": list(panel.limits)} if panel.limits else {}))
    height = 56 + len(names) * max(20, 6 + 14 * lines, 6 + 7 * int(sharing.max()))
    note = prompts_note(cells.get("prompts", np.empty(0)))
    return Plot(panel.title, traces, layout(across, down, [rule("x", 0)]), height, note, panel.task, panel.starts_row)


def _bar(name: str, cells: Mapping[str, np.ndarray], unit: str, names_series: bool) -> dict[str, Any]:
    hover = f"%{{text}}<br>{text(unit)}: %{{x}}"
    if names_series:
        hover = f"<b>{wrapped(name, HOVER_WIDTH)}</b><br>{hover}"
    bar: dict[str, Any] = {"type": "bar", "orientation": "h", "x": numbers(cells["value"]), "y": cells["at"]}
    bar |= {"name": text(name), "legendgroup": name, "text": cells["text"].tolist(), "textposition": "none"}
    if "low" in cells and np.isfinite(cells["low"]).any():
        above, below = numbers(cells["high"] - cells["value"]), numbers(cells["value"] - cells["low"])
        bar["error_x"] = {"array": above, "arrayminus": below, "thickness": 1, "width": 0, "color": INK}
        bar["customdata"] = numbers(np.stack([cells["low"], cells["high"]], -1))
        hover += " (%{customdata[0]} to %{customdata[1]})"
    return bar | {"hovertemplate": f"{hover}<extra></extra>"}


def _marks(cells: Mapping[str, np.ndarray], marks: Mapping[str, Key], unit: str, size: float) -> Iterator[dict]:
    for column, key in marks.items():
        if np.isfinite(cells[column]).any():
            points = {"type": "scatter", "mode": "markers", "x": numbers(cells[column]), "y": cells["at"]}
            marker = {"symbol": key.shape, "size": size, "color": key.colour, "line": {"width": 2}}
            hover = f"<b>{text(key.name)}</b><br>{text(unit)}: %{{x}}<extra></extra>"
            yield points | {"marker": marker, "name": text(key.name), "legendgroup": key.name, "hovertemplate": hover}
