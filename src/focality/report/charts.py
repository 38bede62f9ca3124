"""Tidy tables as Plotly charts: lines, heat maps and bars."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from focality.report.figure import DASHES, DIVERGING, faint, numbers, palette, text
from focality.report.grid import PANEL, Grid


@dataclass(frozen=True)
class Panel:
    title: str
    data: pd.DataFrame
    y_label: str
    reference: float | None = 1.0  # a thin line across
    y_range: tuple[float, float] | None = None
    scale: str | None = None  # panels with the same scale share their y range


def whole_ticks(values: Any) -> dict[str, Any]:
    """No tick at layer 1.5."""
    return {"dtick": 1} if len(values) and 1 <= np.ptp(np.asarray(values, float)) <= 8 else {}


def lines(
    places: Sequence[Panel | None],
    x: str,
    series: str,
    columns: int,
    *,
    colours: Mapping[Any, str] | None = None,
    dash: str | None = None,
    slider: str | None = None,
    start: Any = None,
    rescale: bool = False,
    stages: Sequence[tuple[str, float]] = (),
    label: Callable[[Any], str] = str,
) -> dict[str, Any]:
    """A curve of `value` for each `series`, shaded from `low` to `high`, and grey from `null_low` to `null_high`.

    The column `dash` picks the line's style, and the column `slider` gets a slider, at `start` or its end.
    The y axes stay still as it moves, unless they `rescale`.
    """
    panels = {index: panel for index, panel in enumerate(places) if panel}
    everything = pd.concat([panel.data for panel in panels.values()])
    grid = Grid(len(places), columns, slider, everything[slider].dropna().unique().tolist() if slider else ())
    if start in grid.stops and grid.slider:
        grid.start = grid.stops.index(start)
    colours = colours or palette(everything[series].unique().tolist())
    styles = everything[dash].unique().tolist() if dash else []
    for index, panel in panels.items():
        peers = [p.data for p in panels.values() if p is panel or (p.scale and p.scale == panel.scale)]
        y_range = panel.y_range or (None if rescale else _range(pd.concat(peers), panel.reference))
        axes = grid.axes(
            index, panel.title, x.capitalize(), panel.y_label, whole_ticks(panel.data[x]), {"range": y_range}
        )
        if panel.reference is not None:
            grid.rule(axes, y=panel.reference)
        grid.mark_stages(axes, stages)
        for (key, *style), rows in panel.data.groupby([series, dash] if dash else [series], sort=False):
            name = text(", ".join([label(key), *style]))
            _curve(
                grid, axes, rows, x, name, colours[key], DASHES[styles.index(style[0]) % len(DASHES) if style else 0]
            )
    return grid.spec()


def _curve(grid: Grid, axes: dict[str, str], rows: pd.DataFrame, x: str, name: str, colour: str, dash: str) -> None:
    xs, position = np.unique(rows[x], return_inverse=True)
    stop = pd.Index(grid.stops).get_indexer(rows[grid.slider]) if grid.slider in rows else slice(None)

    def by_stop(column: str) -> np.ndarray:
        values = np.full((len(grid.stops), len(xs)), np.nan)
        values[stop, position] = rows.get(column, np.nan)
        return values

    common = {"type": "scatter", "mode": "lines", "legendgroup": name, **axes}
    for low, high, fill in (("null_low", "null_high", faint("#000000", 0.09)), ("low", "high", faint(colour, 0.16))):
        lows, highs = by_stop(low), by_stop(high)
        # Plotly would fill across a gap, so each unbroken stretch is shaded by itself.
        for part in np.ma.clump_unmasked(np.ma.masked_array(xs, np.isnan(lows).all(0))) if len(xs) > 1 else ():
            edge = common | {"x": numbers(xs[part]), "line": {"width": 0}, "hoverinfo": "skip", "showlegend": False}
            if low == "null_low":  # outlined, so that it is not taken for context_free's interval
                edge["line"] = {"width": 1, "color": "#999", "dash": "dot"}
            grid.add(dict(edge), numbers(lows[:, part]))
            grid.add(edge | {"fill": "tonexty", "fillcolor": fill}, numbers(highs[:, part]))
    look = {
        "line": {"color": colour, "width": 2, "dash": dash},
        "marker": {"size": 5},
        "hoverlabel": {"namelength": -1},
    }
    mode = "lines+markers" if len(xs) <= 12 else "lines"
    grid.add(
        common | look | {"x": numbers(xs), "name": name, "mode": mode, "showlegend": True}, numbers(by_stop("value"))
    )


def _range(data: pd.DataFrame, reference: float | None) -> list[float] | None:
    """Fixed over a slider's stops. Intervals widen it only so far, since one from two units can be huge."""
    values = np.append(data.filter(["value", "null_low", "null_high"]).to_numpy(float), reference or np.nan)
    if np.isnan(values).all():
        return None
    least, most = np.nanmin(values), np.nanmax(values)
    span = (most - least) or 0.1
    edges = np.append(data.filter(["low", "high"]).to_numpy(float), [least, most])
    return numbers(
        [max(np.nanmin(edges), least - span / 3) - span / 20, min(np.nanmax(edges), most + span / 3) + span / 20]
    )


def heat_maps(
    panels: Sequence[Panel],
    x: str,
    y: str,
    columns: int,
    *,
    ratios: bool,
    stages: Sequence[tuple[str, float]] = (),
    x_axis: Mapping[str, Any] | None = None,
    y_axis: Mapping[str, Any] | None = None,
    height: int = PANEL,
    reach: float | None = None,
) -> dict[str, Any]:
    """White at 0, or for `ratios` at 1, with half as blue as twice is red. Panels of one scale share a bar.

    The colours are darkest at `reach`, or else at the largest value.
    """
    grid = Grid(len(panels), columns, height=height)
    grid.layout["margin"] |= {"t": 36}
    grid.layout["height"] -= 52

    def shade(values: Any) -> Any:
        return np.log2(values.clip(1 / 8, 8)) if ratios else values

    for index, panel in enumerate(panels):
        table = panel.data.pivot(index=y, columns=x, values="value")
        across = whole_ticks(table.columns) | dict(x_axis or {})
        axes = grid.axes(index, panel.title, x.capitalize(), panel.y_label, across, y_axis or whole_ticks(table.index))
        peers = [i for i, p in enumerate(panels) if p.scale == panel.scale]
        shades = shade(pd.concat([panels[i].data["value"] for i in peers]))
        darkest = reach or float(np.nan_to_num(shades.abs().max())) or 1.0
        bottom, top = grid.layout[axes["yaxis"].replace("y", "yaxis")]["domain"]
        bar = {"title": {"text": text(panel.scale)}, "thickness": 12, "y": top, "yanchor": "top", "len": top - bottom}
        if ratios:
            ticks = np.linspace(-darkest, darkest, 5)
            bar |= {"tickvals": ticks.tolist(), "ticktext": [f"{2**tick:.3g}" for tick in ticks]}
        cells = {"x": numbers(table.columns), "y": numbers(table.index), "z": numbers(shade(table))}
        is_share = panel.scale == "Accuracy"
        scale = {
            "zmin": 0 if is_share else -darkest,
            "zmax": darkest,
            "colorscale": [[0, DIVERGING[1][1]], DIVERGING[2]] if is_share else DIVERGING,
            "showscale": index == peers[0],
            "colorbar": bar,
        }
        grid.add({"type": "heatmap"} | axes | cells | scale | _hover(panel.data, x, y))
        grid.mark_stages(axes, stages)
    return grid.spec()


def _hover(data: pd.DataFrame, x: str, y: str) -> dict[str, Any]:
    """A cell's value, and its interval if it has one."""
    names = ["value", "low", "high"] if "low" in data and data["low"].notna().any() else ["value"]
    cells = np.stack([data.pivot(index=y, columns=x, values=name).to_numpy(float) for name in names], -1)
    interval = " (%{customdata[1]} to %{customdata[2]})" * (len(names) > 1)
    return {
        "customdata": numbers(cells),
        "hovertemplate": f"%{{x}}, %{{y}}: %{{customdata[0]}}{interval}<extra></extra>",
    }


def bars(
    panels: Sequence[Panel],
    x: str,
    series: str,
    columns: int,
    *,
    colours: Mapping[Any, str] | None = None,
    marks: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Bars of `value` with their intervals. `marks` maps further columns to their names in the legend."""
    grid = Grid(len(panels), columns)
    colours = colours or palette([name for panel in panels for name in panel.data[series]])
    for index, panel in enumerate(panels):
        names = pd.Index(panel.data[x].unique())
        labels = [text(name).replace(", ", "<br>") for name in names]
        ticks: dict[str, Any] = {"tickvals": list(range(len(names))), "ticktext": labels, "showgrid": False}
        if any("<br>" in label for label in labels):
            ticks |= {"tickangle": 0, "tickfont": {"size": 10}}
        spare = max(0.6, (4 - len(names)) / 2)  # so that one bar does not fill the panel
        ticks["range"] = [-spare, len(names) - 1 + spare]
        axes = grid.axes(index, panel.title, x.capitalize(), panel.y_label, ticks, {"range": panel.y_range})
        # Bars stand side by side only where several series share a place.
        places = panel.data.groupby(x, sort=False)
        sharing = places[series].transform("size")
        width = 0.8 / sharing.max()
        data = panel.data.assign(
            width=width, at=names.get_indexer(panel.data[x]) + width * (places.cumcount() - (sharing - 1) / 2)
        )
        for key, rows in data.groupby(series, sort=False):
            bar: dict[str, Any] = {
                "type": "bar",
                "x": numbers(rows["at"]),
                "y": numbers(rows["value"]),
                "width": numbers(rows["width"]),
            }
            if "low" in rows:
                above, below = numbers(rows["high"] - rows["value"]), numbers(rows["value"] - rows["low"])
                bar["error_y"] = {"array": above, "arrayminus": below, "thickness": 1, "width": 0, "color": "#555"}
            legend = {"name": text(key), "legendgroup": text(key), "showlegend": True, "hoverinfo": "y+name"}
            grid.add(bar | axes | legend | {"marker": {"color": colours[key], "opacity": 0.65 if marks else 1}})
        for (column, name), symbol in zip((marks or {}).items(), ("line-ew", "diamond"), strict=False):
            if data[column].notna().any():
                marker = {"symbol": symbol, "size": 9, "color": "white", "line": {"width": 2, "color": "black"}}
                points = {"type": "scatter", "mode": "markers", "x": numbers(data["at"]), "y": numbers(data[column])}
                grid.add(points | axes | {"marker": marker, "name": name, "legendgroup": name, "showlegend": True})
    grid.layout["barmode"] = "overlay"
    return grid.spec()
