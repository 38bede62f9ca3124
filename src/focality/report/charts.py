"""Tidy tables as Plotly charts. One definition serves the page, W&B and notebooks.

Charts are built as plain dicts: Plotly's own classes take seconds to check a few thousand curves.
"""

import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from plotly.colors import hex_to_rgb, sample_colorscale, unlabel_rgb

if TYPE_CHECKING:
    from plotly.graph_objects import Figure as PlotlyFigure

# Okabe and Ito's colours, which colour-blind readers can tell apart. A role has its type's colour.
COLOURS = {
    "operand": "#0072B2",
    "operator": "#E69F00",
    "operand_operator": "#009E73",
    "context_free": "#7F7F7F",
    "context": "#7F7F7F",
    "low_order": "#56B4E9",
    "high_order": "#CC79A7",
}
# For targets and tasks: Paul Tol's muted colours, so that none is mistaken for a type.
OTHERS = ("#332288", "#CC6677", "#44AA99", "#999933", "#882255", "#88CCEE", "#AA4499", "#117733", "#DDCC77")
DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_PANEL, _GAP = 220, 92  # pixels: a panel's height, and the space for the labels between rows


@dataclass(frozen=True, repr=False)
class Figure:
    name: str
    title: str
    caption: str  # how to read it
    spec: dict[str, Any]
    data: pd.DataFrame

    def plotly(self) -> "PlotlyFigure":
        from plotly.graph_objects import Figure

        return Figure(self.spec)

    def _ipython_display_(self) -> None:
        self.plotly().show()


def text(value: object) -> str:
    """Plotly reads labels as a kind of HTML, and as TeX between dollar signs."""
    return html.escape(f"{value:.4g}" if isinstance(value, float) else str(value), quote=False).replace(
        "$", "&#36;"
    )


def numbers(values: Any) -> list[Any]:
    array = np.round(np.asarray(values, float), 3)
    return np.where(np.isfinite(array), array, None).tolist()  # type: ignore[call-overload]


def palette(names: Sequence[Any]) -> dict[Any, str]:
    return {name: COLOURS.get(name, OTHERS[i % len(OTHERS)]) for i, name in enumerate(dict.fromkeys(names))}


def gradient(names: Sequence[Any]) -> dict[Any, str]:
    """Dark to light, for series that have an order."""
    colours = sample_colorscale("Viridis", np.linspace(0, 0.92, len(names)).tolist())
    return {
        n: "#{:02x}{:02x}{:02x}".format(*map(round, unlabel_rgb(c)))
        for n, c in zip(names, colours, strict=True)
    }


def _faint(colour: str, opacity: float) -> str:
    return "rgba({},{},{},{})".format(*hex_to_rgb(colour), opacity)


@dataclass(frozen=True)
class Panel:
    title: str
    data: pd.DataFrame
    y_label: str
    reference: float | None = 1.0  # a thin line across
    y_range: tuple[float, float] | None = None
    scale: str | None = None  # panels with the same scale share their y range


class Grid:
    """Panels in rows, with an optional slider over a column of their data."""

    def __init__(
        self,
        count: int,
        columns: int,
        slider: str | None = None,
        stops: Sequence[Any] = (),
        height: int = _PANEL,
    ) -> None:
        self.columns, self._rows, self._height = min(columns, count), -(-count // columns), height
        self.slider, self.stops = (slider, list(stops)) if len(stops) > 1 else (None, [None])
        self.start = len(self.stops) - 1
        self._plot = self._rows * (height + _GAP) - _GAP
        self.traces: list[dict[str, Any]] = []
        self._by_stop: list[list[Any]] = []  # for each trace, its y at each stop
        margin = {"l": 64, "r": 24, "t": 88, "b": 130 if self.slider else 56}
        self.layout: dict[str, Any] = {
            "height": self._plot + margin["t"] + margin["b"],
            "margin": margin,
            "font": {"family": "Helvetica, Arial, sans-serif", "size": 12, "color": "#222"},
            "paper_bgcolor": "white",
            "plot_bgcolor": "white",
            "legend": {
                "orientation": "h",
                "x": 0,
                "y": 1 + 30 / self._plot,
                "yanchor": "bottom",
                "traceorder": "normal",
            },
            "annotations": [],
            "shapes": [],
        }

    def axes(
        self, index: int, title: str, x_label: str, y_label: str, x: Any = None, y: Any = None
    ) -> dict[str, str]:
        """Lay out a panel. Gives the keys that put a trace in it."""
        row, column = divmod(index, self.columns)
        n, top = str(index + 1) if index else "", 1 - row * (self._height + _GAP) / self._plot
        width = (1 - 0.075 * (self.columns - 1)) / self.columns
        left = column * (width + 0.075)
        style = {
            "gridcolor": "#eee",
            "linecolor": "#888",
            "showline": True,
            "ticks": "outside",
            "zeroline": False,
            "automargin": True,
        }
        for axis, other, label, domain, options in (
            ("x", "y", x_label, [left, min(1, left + width)], x),
            ("y", "x", y_label, [max(0, top - self._height / self._plot), top], y),
        ):
            title_of = {"text": text(label), "standoff": 6}
            self.layout[f"{axis}axis{n}"] = (
                style | {"anchor": other + n, "domain": domain, "title": title_of} | (options or {})
            )
        heading = {
            "text": f"<b>{text(title)}</b>",
            "x": 0.5,
            "y": 1,
            "yanchor": "bottom",
            "showarrow": False,
            "yshift": 3,
        }
        self.layout["annotations"].append(heading | {"xref": f"x{n} domain", "yref": f"y{n} domain"})
        return {"xaxis": f"x{n}", "yaxis": f"y{n}"}

    def add(self, trace: dict[str, Any], by_stop: list[Any] | None = None) -> None:
        if any(t.get("showlegend") and t["name"] == trace.get("name") for t in self.traces):
            trace["showlegend"] = False
        self.traces.append(trace if by_stop is None else trace | {"y": by_stop[self.start]})
        self._by_stop.append(by_stop or [])

    def rule(self, axes: Mapping[str, str], *, x: float | None = None, y: float | None = None) -> None:
        ends: dict[str, Any] = {
            "type": "line",
            "layer": "below",
            "line": {"color": "#999", "width": 1, "dash": "dot"},
        }
        for axis, at in ("x", x), ("y", y):
            reference = axes[f"{axis}axis"] + (" domain" if at is None else "")
            ends |= {
                f"{axis}ref": reference,
                f"{axis}0": 0 if at is None else at,
                f"{axis}1": 1 if at is None else at,
            }
        self.layout["shapes"].append(ends | ({"layer": "above"} if y is None else {}))

    def mark_stages(self, axes: Mapping[str, str], stages: Sequence[tuple[str, float]]) -> None:
        for name, start in stages:
            if start:
                self.rule(axes, x=start)
            label = {
                "text": text(name),
                "x": start,
                "y": 1,
                "xanchor": "left",
                "yanchor": "top",
                "showarrow": False,
            }
            where = {
                "xref": axes["xaxis"],
                "yref": f"{axes['yaxis']} domain",
                "font": {"size": 10, "color": "#555"},
            }
            self.layout["annotations"].append(label | where)

    def spec(self) -> dict[str, Any]:
        if self.slider:
            steps = [
                {"method": "restyle", "label": text(stop), "args": [{"y": [ys[i] for ys in self._by_stop]}]}
                for i, stop in enumerate(self.stops)
            ]
            shown = {"prefix": f"{self.slider.capitalize()}: "}
            self.layout["sliders"] = [
                {"steps": steps, "active": self.start, "currentvalue": shown, "y": 0, "pad": {"t": 52}}
            ]
        return {"data": self.traces, "layout": self.layout}


def whole_ticks(values: Any) -> dict[str, Any]:
    """No tick at layer 1.5."""
    return {"dtick": 1} if len(values) and 1 <= np.ptp(np.asarray(values, float)) <= 8 else {}


def lines(
    panels: Sequence[Panel],
    x: str,
    series: str,
    columns: int,
    *,
    colours: Mapping[Any, str] | None = None,
    dash: str | None = None,
    slider: str | None = None,
    start: Any = None,
    stages: Sequence[tuple[str, float]] = (),
    label: Callable[[Any], str] = str,
) -> dict[str, Any]:
    """A curve of `value` for each `series`, shaded from `low` to `high`, and grey from `null_low` to `null_high`.

    The column `dash` picks the line's style, and the column `slider` gets a slider, at `start` or its end.
    """
    everything = pd.concat([panel.data for panel in panels])
    grid = Grid(len(panels), columns, slider, everything[slider].dropna().unique().tolist() if slider else ())
    if start in grid.stops and grid.slider:
        grid.start = grid.stops.index(start)
    colours = colours or palette(everything[series].unique().tolist())
    styles = everything[dash].unique().tolist() if dash else []
    for index, panel in enumerate(panels):
        peers = [p.data for p in panels if p is panel or (p.scale and p.scale == panel.scale)]
        y_range = panel.y_range or _range(pd.concat(peers), panel.reference)
        axes = grid.axes(
            index, panel.title, x.capitalize(), panel.y_label, whole_ticks(panel.data[x]), {"range": y_range}
        )
        if panel.reference is not None:
            grid.rule(axes, y=panel.reference)
        grid.mark_stages(axes, stages)
        for (key, *style), rows in panel.data.groupby([series, dash] if dash else [series], sort=False):
            name = text(", ".join([label(key), *style]))
            _curve(
                grid,
                axes,
                rows,
                x,
                name,
                colours[key],
                DASHES[styles.index(style[0]) % len(DASHES) if style else 0],
            )
    return grid.spec()


def _curve(
    grid: Grid, axes: dict[str, str], rows: pd.DataFrame, x: str, name: str, colour: str, dash: str
) -> None:
    xs, position = np.unique(rows[x], return_inverse=True)
    stop = pd.Index(grid.stops).get_indexer(rows[grid.slider]) if grid.slider in rows else slice(None)

    def by_stop(column: str) -> np.ndarray:
        values = np.full((len(grid.stops), len(xs)), np.nan)
        values[stop, position] = rows.get(column, np.nan)
        return values

    common = {"type": "scatter", "mode": "lines", "legendgroup": name, **axes}
    for low, high, fill in (
        ("null_low", "null_high", _faint("#000000", 0.09)),
        ("low", "high", _faint(colour, 0.16)),
    ):
        lows, highs = by_stop(low), by_stop(high)
        if not np.isnan(lows).all() and len(xs) > 1:
            edge = common | {"x": numbers(xs), "line": {"width": 0}, "hoverinfo": "skip", "showlegend": False}
            grid.add(dict(edge), numbers(lows))
            grid.add(edge | {"fill": "tonexty", "fillcolor": fill}, numbers(highs))
    look = {
        "line": {"color": colour, "width": 2, "dash": dash},
        "marker": {"size": 5},
        "hoverlabel": {"namelength": -1},
    }
    mode = "lines+markers" if len(xs) <= 12 else "lines"
    grid.add(
        common | look | {"x": numbers(xs), "name": name, "mode": mode, "showlegend": True},
        numbers(by_stop("value")),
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
        [
            max(np.nanmin(edges), least - span / 3) - span / 20,
            min(np.nanmax(edges), most + span / 3) + span / 20,
        ]
    )


def heat_maps(
    panels: Sequence[Panel],
    x: str,
    y: str,
    columns: int,
    *,
    centre: float,
    stages: Sequence[tuple[str, float]] = (),
    x_axis: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Blue below `centre`, red above. Panels with one scale share a colour bar, which stands by their row."""
    grid = Grid(len(panels), columns)
    grid.layout["margin"] |= {"t": 36}
    grid.layout["height"] -= 52
    for index, panel in enumerate(panels):
        table = panel.data.pivot(index=y, columns=x, values="value")
        across = whole_ticks(table.columns) | dict(x_axis or {})
        axes = grid.axes(index, panel.title, x.capitalize(), panel.y_label, across, whole_ticks(table.index))
        peers = [i for i, p in enumerate(panels) if p.scale == panel.scale]
        reach = (
            np.nan_to_num(pd.concat([panels[i].data["value"] for i in peers]).sub(centre).abs().max()) or 1.0
        )
        bottom, top = grid.layout[axes["yaxis"].replace("y", "yaxis")]["domain"]
        grid.add(
            {
                "type": "heatmap",
                **axes,
                **{"x": numbers(table.columns), "y": numbers(table.index), "z": numbers(table)},
                **{"zmin": centre - float(reach), "zmax": centre + float(reach)},
                "colorscale": [[0, "#2166AC"], [0.5, "#F7F7F7"], [1, "#B2182B"]],
                "showscale": index == peers[0],
                "colorbar": {
                    "title": {"text": text(panel.scale)},
                    "thickness": 12,
                    "y": top,
                    "yanchor": "top",
                    "len": top - bottom,
                },
                "hoverinfo": "x+y+z",
            }
        )
        grid.mark_stages(axes, stages)
    return grid.spec()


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
        ticks = {
            "tickvals": list(range(len(names))),
            "ticktext": [text(name) for name in names],
            "showgrid": False,
        }
        axes = grid.axes(index, panel.title, x.capitalize(), panel.y_label, ticks, {"range": panel.y_range})
        # Bars stand side by side only where several series share a place.
        places = panel.data.groupby(x, sort=False)
        width = 0.8 / places[series].transform("size")
        data = panel.data.assign(
            width=width, at=names.get_indexer(panel.data[x]) - 0.4 + width * (places.cumcount() + 0.5)
        )
        for key, rows in data.groupby(series, sort=False):
            bar = {
                "type": "bar",
                "x": numbers(rows["at"]),
                "y": numbers(rows["value"]),
                "width": numbers(rows["width"]),
            }
            if "low" in rows:
                above, below = numbers(rows["high"] - rows["value"]), numbers(rows["value"] - rows["low"])
                bar["error_y"] = {
                    "array": above,
                    "arrayminus": below,
                    "thickness": 1,
                    "width": 0,
                    "color": "#555",
                }
            legend = {"name": text(key), "legendgroup": text(key), "showlegend": True, "hoverinfo": "y+name"}
            grid.add(bar | axes | legend | {"marker": {"color": colours[key]}})
        for (column, name), symbol in zip((marks or {}).items(), ("line-ew", "diamond"), strict=False):
            if data[column].notna().any():
                marker = {
                    "symbol": symbol,
                    "size": 9,
                    "color": "white",
                    "line": {"width": 2, "color": "black"},
                }
                points = {
                    "type": "scatter",
                    "mode": "markers",
                    "x": numbers(data["at"]),
                    "y": numbers(data[column]),
                }
                grid.add(
                    points | axes | {"marker": marker, "name": name, "legendgroup": name, "showlegend": True}
                )
    grid.layout["barmode"] = "overlay"
    return grid.spec()
