"""A chart's panels as one Plotly figure, for W&B and notebooks."""

import math
from typing import Any

from focality.report.chart import Key, Plot, in_rows
from focality.report.drawing import Drawing
from focality.report.labels import text, wrapped
from focality.report.line_chart import DASHES

_WIDTH = 1100  # in pixels, to plan the gaps by. The figure itself fills the width that it is given.
_TOP, _HEADING, _BOTTOM = 70, 36, 60


def plotly_spec(drawing: Drawing) -> dict[str, Any]:
    chart = drawing.chart
    columns = chart.columns_in(_WIDTH)
    rows = in_rows(chart.at(drawing.stop, _WIDTH / columns), columns)
    heights = [_HEADING + max(plot.height for plot in row) for row in rows]
    total, traces = sum(heights), []
    title = f"<b>{text(drawing.title)}</b><br><sup>{wrapped(drawing.subtitle, 160)}</sup>"
    legend = 24 * math.ceil(sum(len(key.name) + 8 for key in chart.legend) / 140)  # its height
    layout: dict[str, Any] = {
        "title": {"text": title, "x": 0, "xref": "paper", "y": 1, "yanchor": "top", "pad": {"t": 22}},
        "height": _TOP + total + legend,
        "margin": {"l": 10, "r": 10, "t": _TOP, "b": legend + 10},
        "legend": {"orientation": "h", "x": 0, "y": 0, "yanchor": "top", "traceorder": "normal"},
        "template": {"layout": {"paper_bgcolor": "white", "plot_bgcolor": "white"}},
        "annotations": [],
        "shapes": [],
    } | {name: rows[0][0].layout[name] for name in ("font", "barmode", "hovermode")}
    for row, plots in enumerate(rows):
        top = 1 - sum(heights[:row]) / total
        for column, plot in enumerate(plots):
            left, right, above, below = _margins(plot)
            across = [column / columns + left / _WIDTH, (column + 1) / columns - right / _WIDTH]
            up = [top - (_HEADING + plot.height - below) / total, top - (_HEADING + above) / total]
            number = row * columns + column + 1
            traces += _place(plot, layout, str(number) if number > 1 else "", across, up, 130 // columns)
    return {"data": [*traces, *map(_legend_entry, chart.legend)], "layout": layout}


def with_slider(drawing: Drawing) -> dict[str, Any]:
    """For a notebook, which has none of the page's controls."""
    spec, choice = plotly_spec(drawing), drawing.chart.choice
    if choice is None or len(choice.labels) == 1:
        return spec
    frames = [plotly_spec(drawing.at(stop)) | {"name": str(stop)} for stop in range(len(choice.labels))]
    at_once = {"mode": "immediate", "frame": {"duration": 0}, "transition": {"duration": 0}}
    steps = [
        {"method": "animate", "label": text(label), "args": [[str(stop)], at_once]}
        for stop, label in enumerate(choice.labels)
    ]
    under_legend = {"y": 0, "pad": {"t": spec["layout"]["margin"]["b"]}}
    spec["layout"]["sliders"] = [{"steps": steps, "active": choice.start} | under_legend]
    return spec | {"frames": frames}


def _margins(plot: Plot) -> tuple[float, float, float, float]:
    """Left, right, above and below, in pixels. Plotly makes room for labels only at a figure's outer edges."""
    names = [line for label in plot.layout["yaxis"].get("ticktext", ()) for line in label.split("<br>")]
    left = 62 + 5.5 * min(24, max(map(len, names), default=0))
    right = 75 if any("colorbar" in trace for trace in plot.data) else 15
    below = max(_BOTTOM + 40 * bool(plot.layout["xaxis"].get("tickangle")), plot.layout["margin"]["b"] + 20)
    return left, right, plot.layout["margin"]["t"], min(below, plot.height - 30)


def _place(
    plot: Plot, layout: dict[str, Any], number: str, across: list[float], up: list[float], characters: int
) -> list[dict[str, Any]]:
    """Adds the plot's axes and labels to the layout, and gives its traces."""

    def moved(item: dict[str, Any]) -> dict[str, Any]:
        return item | {f"{axis}ref": item[f"{axis}ref"].replace(axis, axis + number, 1) for axis in "xy"}

    layout[f"xaxis{number}"] = plot.layout["xaxis"] | {"anchor": f"y{number}", "domain": across}
    layout[f"yaxis{number}"] = plot.layout["yaxis"] | {"anchor": f"x{number}", "domain": up}
    lines = "<br>".join(map(text, plot.heading(characters)))
    heading = {"text": f"<b>{lines}</b>", "showarrow": False}
    heading |= {"x": 0.5, "xref": "x domain", "y": 1, "yref": "y domain", "yanchor": "bottom"}
    heading |= {"yshift": plot.layout["margin"]["t"]}
    layout["annotations"] += map(moved, [heading, *plot.layout["annotations"]])
    layout["shapes"] += map(moved, plot.layout["shapes"])
    for trace in plot.data:
        trace |= {"xaxis": f"x{number}", "yaxis": f"y{number}", "showlegend": False}
        if "colorbar" in trace:
            trace["colorbar"] |= {"x": across[1], "y": up[0], "yanchor": "bottom", "len": up[1] - up[0]}
        if "colorbar" in trace.get("marker", {}):
            trace["marker"]["colorbar"] |= {"y": up[0]}
    return plot.data


def _legend_entry(key: Key) -> dict[str, Any]:
    entry = {"type": "scatter", "x": [None], "y": [None], "name": text(key.name), "legendgroup": key.name}
    if key.shape in DASHES:
        return entry | {"mode": "lines", "line": {"color": key.colour, "dash": key.shape}, "showlegend": True}
    marker = {"color": key.colour, "size": 10, "symbol": "square" if key.shape == "box" else key.shape}
    return entry | {"mode": "markers", "marker": marker, "showlegend": True}
