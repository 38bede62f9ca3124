"""Tidy tables as curves with their intervals."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from focality.report.axes import HOVER_WIDTH, Axis, axis_spec, layout, numbered, rule
from focality.report.chart import HEIGHT, LEAST_WIDTH, Chart, Choice, Key, Panel, Plot, by_stop, unique
from focality.report.colours import GREY, faint, in_turn
from focality.report.labels import numbers, text, wrapped
from focality.stats.sentences import counted

DASHES = ("solid", "dash", "dot", "dashdot")
SHUFFLED = Key("roles given to random words", "#CCCCCC", "box")
# By reference, the least range of an axis. A tighter one would make noise look like a finding.
_LEAST_RANGE: dict[float | None, tuple[float, ...]] = {1: (0.5, 1.5), 0: (-0.05, 0.05)}
_FIELDS = ("value", "low", "high", "prompts", "null_low", "null_high")
_WIDTH_FOR_NAMES = 260  # of a panel whose x axis has slanted names, in pixels
Cells = dict[str, np.ndarray]  # by field: [series, stops, x]


class Slider(NamedTuple):
    """The column of a table that has a chart's stops."""

    column: str
    stops: Sequence[Any]
    choice: Choice


class _Arrays(NamedTuple):
    """A panel's table. Pandas would take a millisecond for every curve."""

    curves: list[tuple[Any, Any]]  # each one's series and style
    cells: Cells
    has_row: np.ndarray  # [curves, x]. A curve passes over a place without a row, and breaks at one without a value.


def lines(
    panels: Sequence[Panel],
    x: Axis | str,
    series: str,
    columns: int,
    *,
    colours: Mapping[Any, str] | None = None,
    dash: str | None = None,
    slider: Slider | None = None,
    label: Callable[[Any], str] = str,
) -> Chart:
    """A curve of `value` for each `series`, shaded from `low` to `high`, and grey from `null_low` to `null_high`.

    The column `dash` picks the line's style. The y axes stay still as the slider moves.
    """
    colours = colours or in_turn(name for panel in panels for name in panel.data[series].unique())
    styles = list(dict.fromkeys(style for panel in panels for style in panel.data[dash].unique())) if dash else []
    axes = [x if isinstance(x, Axis) else numbered(x, panel.data[x]) for panel in panels]
    found = [_arrays(panel.data, axis, series, dash, slider) for panel, axis in zip(panels, axes, strict=True)]

    def key_of(name: Any, style: Any) -> Key:
        if dash is None:
            return Key(label(name), colours[name])
        return Key(f"{label(name)}, {style}", colours[name], DASHES[styles.index(style) % len(DASHES)])

    plots, legend = [], []
    for index, (panel, axis, arrays) in enumerate(zip(panels, axes, found, strict=True)):
        keys = [key_of(name, style) for name, style in arrays.curves]
        peers = [i for i, other in enumerate(panels) if i == index or (panel.scale and other.scale == panel.scale)]
        limits = panel.limits or _limits([found[i].cells for i in peers], panel.reference)
        plots.append(_plot(panel, axis, keys, arrays, limits))
        legend += keys
    if any(np.isfinite(arrays.cells["null_low"]).any() for arrays in found):
        legend.append(SHUFFLED)
    least_width = _WIDTH_FOR_NAMES if any(axis.is_slanted for axis in axes) else LEAST_WIDTH
    return Chart(plots, columns, unique(legend), slider.choice if slider else None, least_width)


def _arrays(table: pd.DataFrame, x: Axis, series: str, dash: str | None, slider: Slider | None) -> _Arrays:
    name_codes, names = pd.factorize(table[series])
    style_codes, styles = pd.factorize(table[dash]) if dash else (0, [None])
    pairs = list(product(names.tolist(), styles))
    present, curve = np.unique(name_codes * len(styles) + style_codes, return_inverse=True)

    stop, stops = 0, 1
    if slider and slider.column in table and table[slider.column].notna().any():
        stop, stops = pd.Index(slider.stops).get_indexer(table[slider.column]), len(slider.stops)
    position = np.searchsorted(x.values, table[x.column].to_numpy(float))
    cells = {field: np.full((len(present), stops, len(x.values)), np.nan) for field in _FIELDS}
    for field in table.columns.intersection(_FIELDS):
        cells[field][curve, stop, position] = table[field].to_numpy(float)
    has_row = np.zeros((len(present), len(x.values)), bool)
    has_row[curve, position] = True
    return _Arrays([pairs[code] for code in present], cells, has_row)


def _limits(peers: Sequence[Cells], reference: float | None) -> tuple[float, float] | None:
    """Intervals widen them only so far, since one from two templates can be huge."""

    def known(*fields: str) -> np.ndarray:
        values = np.concatenate([cells[field].ravel() for cells in peers for field in fields])
        return np.append(values[np.isfinite(values)], _LEAST_RANGE.get(reference, ()))

    values = known("value", "null_low", "null_high")
    if not len(values):
        return None
    least, most = values.min(), values.max()
    span = (most - least) or 0.1
    edges = np.append(known("low", "high"), values)
    return max(edges.min(), least - span / 3) - span / 20, min(edges.max(), most + span / 3) + span / 20


def _plot(panel: Panel, x: Axis, keys: Sequence[Key], arrays: _Arrays, limits: tuple[float, float] | None) -> Plot:
    rounded = {field: numbers(values) for field, values in arrays.cells.items()}
    shading: list[dict[str, Any]] = []
    curves = []
    for i, (key, has_row) in enumerate(zip(keys, arrays.has_row, strict=True)):
        own = {field: np.ascontiguousarray(values[i][:, has_row]) for field, values in rounded.items()}
        shading += _shading(x.only(has_row), key, own)
        curves.append(_curve(x.only(has_row), key, own, panel.unit))
    margin = np.ptp(x.places) / 40 or 0.5
    across = x.spec(range=[x.places[0] - margin, x.places[-1] + margin])
    up = axis_spec(panel.unit, **({"range": list(limits)} if limits else {}))
    rules = [] if panel.reference is None else [rule("y", panel.reference)]
    return Plot(
        panel.title,
        shading + curves,
        layout(across, up, rules, x),
        height=HEIGHT + 50 if x.is_slanted else HEIGHT,
        note=by_stop([prompts_note(counts) for counts in arrays.cells["prompts"].swapaxes(0, 1)]),
        task=panel.task,
        starts_row=panel.starts_row,
        cursors=x.cursors("x"),
    )


def prompts_note(counts: np.ndarray) -> str:
    """
    >>> prompts_note(np.array([48, 0, 20]))
    '20 to 48 prompts'
    """
    counts = counts[counts > 0]
    if not len(counts):
        return ""
    least, most = int(counts.min()), int(counts.max())
    return f"{least:,} to {most:,} prompts" if least < most else counted(most, "prompt")


def _curve(x: Axis, key: Key, cells: Cells, unit: str) -> dict[str, Any]:
    """`cells` are [stops, x]."""
    values = cells["value"]
    trace: dict[str, Any] = {
        "type": "scatter",
        "mode": "lines+markers" if len(x.places) <= 12 else "lines",
        "name": text(key.name),
        "legendgroup": key.name,
        "x": x.places,
        "y": by_stop(values),
        "text": x.names,
        "line": {"color": key.colour, "width": 2, "dash": key.shape},
        "marker": {"size": 5},
    }
    details = ""
    if np.isfinite(cells["low"]).any():
        details += " (%{customdata[0]} to %{customdata[1]})"
    if np.isfinite(cells["prompts"]).any():
        details += "<br>Prompts: %{customdata[2]}"
    if details:
        trace["customdata"] = by_stop(np.stack([cells["low"], cells["high"], cells["prompts"]], -1))
    if len(x.places) == 1:  # shading would have no width
        above, below = cells["high"] - values, values - cells["low"]
        trace["error_y"] = {"array": by_stop(above), "arrayminus": by_stop(below), "color": key.colour}
    hover = f"<b>{wrapped(key.name, HOVER_WIDTH)}</b><br>%{{text}}<br>{text(unit)}: %{{y}}{details}"
    return trace | {"hovertemplate": f"{hover}<extra></extra>"}


def _shading(x: Axis, key: Key, cells: Cells) -> Iterator[dict[str, Any]]:
    common = {"type": "scatter", "mode": "lines", "fill": "toself", "hoverinfo": "skip"}
    if np.isfinite(cells["null_low"]).any():  # outlined, so that it is not taken for context_free's interval
        look = {"fillcolor": faint(GREY, 0.22), "line": {"width": 1, "color": GREY, "dash": "dot"}}
        outline = _outline(x.places, cells["null_low"], cells["null_high"])
        yield common | look | outline | {"legendgroup": SHUFFLED.name}
    if np.isfinite(cells["low"]).any():
        look = {"fillcolor": faint(key.colour, 0.18), "line": {"width": 0}}
        yield common | look | _outline(x.places, cells["low"], cells["high"]) | {"legendgroup": key.name}


def _outline(places: np.ndarray, low: np.ndarray, high: np.ndarray) -> dict[str, Any]:
    """Along the top and back along the bottom. Each unbroken stretch is closed by itself, so no gap is shaded."""
    count, known = len(places), np.isfinite(low) & np.isfinite(high)
    xs = np.concatenate([places, places, [np.nan]])
    ys = np.hstack([high, low, np.full((len(low), 1), np.nan)])
    if (known == known[0]).all():
        path = _path(known[0], count)
        return {"x": xs[path], "y": by_stop(np.ascontiguousarray(ys[:, path]))}
    paths = [_path(row, count) for row in known]
    return {"x": by_stop([xs[p] for p in paths]), "y": by_stop([row[p] for row, p in zip(ys, paths, strict=True)])}


def _path(known: np.ndarray, count: int) -> list[int]:
    """Indices into the top, then the bottom, then a break."""
    path: list[int] = []
    for start, end in np.flatnonzero(np.diff(known, prepend=False, append=False)).reshape(-1, 2).tolist():
        path += [*range(start, end), *range(count + end - 1, count + start - 1, -1), 2 * count]
    return path[:-1]
