"""Tidy tables as heat maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from focality.report.axes import Axis, layout, numbered
from focality.report.chart import HEIGHT, LEAST_WIDTH, Chart, Panel, Plot
from focality.report.colours import DIVERGING, SEQUENTIAL
from focality.report.labels import numbers, text

_LEAST_REACH = {1: np.log2(1.5), 0: 0.05}  # by reference. With less, noise would be dark.


def heat_maps(panels: Sequence[Panel], x: Axis, y: Axis | str, columns: int, height: int = HEIGHT) -> Chart:
    """White is a panel's `reference`. If that is 1, half is as blue as twice is red. If it is None, white is 0.

    The colours are darkest at a panel's `limits`, or else at the largest value among the panels of its scale.
    """
    largest: dict[str | None, float] = {}
    for panel in panels:
        shades = np.abs(_shades(panel, panel.data["value"].to_numpy(float)))
        least = largest.get(panel.scale, _LEAST_REACH[int(panel.reference or 0)])
        largest[panel.scale] = float(shades.max(initial=least, where=np.isfinite(shades)))
    plots = []
    for panel in panels:
        up = y if isinstance(y, Axis) else numbered(y, panel.data[y])
        limits = panel.limits or (-largest[panel.scale], largest[panel.scale])
        trace = _cells(panel, x, up) | _colours(panel, limits)
        spec = layout(_spanning(x), _spanning(up), staged=x)
        cursors = x.cursors("x") + up.cursors("y")
        tall = height + 40 if x.is_slanted else height
        plots.append(Plot(panel.title, [trace], spec, tall, "", panel.task, panel.starts_row, cursors))
    least_width = max(260, 110 + 11 * len(x.options["tickvals"])) if x.is_slanted else LEAST_WIDTH
    return Chart(plots, columns, least_width=least_width)


def _shades(panel: Panel, values: np.ndarray) -> np.ndarray:
    return np.log2(values.clip(1 / 8, 8)) if panel.reference == 1 else values


def _spanning(axis: Axis) -> dict[str, Any]:
    ends = axis.edges()[[0, -1]].tolist()
    is_reversed = axis.options.get("autorange") == "reversed"
    return axis.spec(range=ends[::-1] if is_reversed else ends, autorange=False, showgrid=False)


def _cells(panel: Panel, x: Axis, y: Axis) -> dict[str, Any]:
    table: pd.DataFrame = panel.data
    fields = ["value", "low", "high"] if "low" in table and table["low"].notna().any() else ["value"]
    row, column = (np.searchsorted(axis.values, table[axis.column].to_numpy(float)) for axis in (y, x))
    cells = np.full((len(y.values), len(x.values), len(fields)), np.nan)
    cells[row, column] = np.stack([table[field].to_numpy(float) for field in fields], -1)
    interval = " (%{customdata[1]} to %{customdata[2]})" * (len(fields) > 1)
    return {
        "type": "heatmap",
        "x": x.edges(),
        "y": y.edges(),
        "z": numbers(_shades(panel, cells[..., 0])),
        "text": [[f"{across}<br>{up}" for across in x.names] for up in y.names],
        "customdata": numbers(cells),
        "hovertemplate": f"%{{text}}<br>{text(panel.unit)}: %{{customdata[0]}}{interval}<extra></extra>",
        "hoverongaps": False,
    }


def _colours(panel: Panel, limits: tuple[float, float]) -> dict[str, Any]:
    ticks = [limits[0], sum(limits) / 2, limits[1]]
    shown = [f"{2**tick if panel.reference == 1 else tick:.2g}".replace("-", "−") for tick in ticks]
    scale = SEQUENTIAL if limits[0] == 0 else DIVERGING
    return {"zmin": limits[0], "zmax": limits[1], "colorscale": scale, "colorbar": colour_bar(panel.unit, ticks, shown)}


def colour_bar(title: str, ticks: Sequence[float], labels: Sequence[str]) -> dict[str, Any]:
    bar = {"thickness": 8, "xpad": 2, "ypad": 0, "outlinewidth": 0, "tickfont": {"size": 10}}
    heading = {"text": text(title), "side": "right", "font": {"size": 11}}
    return bar | {"title": heading, "tickvals": list(ticks), "ticktext": list(labels)}
