"""Laying out panels, as plain dicts: Plotly's own classes take seconds to check a few thousand curves."""

from collections.abc import Mapping, Sequence
from typing import Any

from focality.report.figure import text

PANEL, _GAP = 220, 92  # pixels: a panel's height, and the space for the labels between rows


class Grid:
    """Panels in rows, with an optional slider over a column of their data."""

    def __init__(
        self, count: int, columns: int, slider: str | None = None, stops: Sequence[Any] = (), height: int = PANEL
    ) -> None:
        self.columns, self._rows, self._height = min(columns, count), -(-count // columns), height
        self.slider = slider if len(stops) > 1 else None
        self.stops: list[Any] = list(stops) if self.slider else [None]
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

    def axes(self, index: int, title: str, x_label: str, y_label: str, x: Any = None, y: Any = None) -> dict[str, str]:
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
        ends: dict[str, Any] = {"type": "line", "layer": "below", "line": {"color": "#999", "width": 1, "dash": "dot"}}
        for axis, at in ("x", x), ("y", y):
            reference = axes[f"{axis}axis"] + (" domain" if at is None else "")
            ends |= {f"{axis}ref": reference, f"{axis}0": 0 if at is None else at, f"{axis}1": 1 if at is None else at}
        self.layout["shapes"].append(ends | ({"layer": "above"} if y is None else {}))

    def mark_stages(self, axes: Mapping[str, str], stages: Sequence[tuple[str, float]]) -> None:
        for name, start in stages:
            if start:
                self.rule(axes, x=start)
            label = {"text": text(name), "x": start, "y": 1, "xanchor": "left", "yanchor": "top", "showarrow": False}
            label["bgcolor"] = "rgba(255,255,255,0.7)"
            where = {"xref": axes["xaxis"], "yref": f"{axes['yaxis']} domain", "font": {"size": 10, "color": "#555"}}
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
