"""A chart as a vector figure for a paper. Matplotlib draws the same plots that Plotly draws in the page."""

import io
import math
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib import font_manager, rc_context, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, MaxNLocator

from focality.report.chart import Key, Plot, in_rows
from focality.report.drawing import Drawing
from focality.report.labels import one_line, plain

POINTS = 0.55  # for a pixel of the page, so that its labels get 6.6 points
PIXELS = 72 / POINTS  # in an inch
TALLEST = 8.0  # inches, which leaves a page room for a caption
_FLATTER = 0.85  # than in the page, since a column's panels are narrower
_LEAST_CHARACTERS = 8  # in a line
_LINES: dict[str, Any] = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-."}
_MARKERS = {"box": "s", "circle": "o", "line-ns-open": "|", "diamond-open": "D", "triangle-up": "^", "x": "X"}
_OTHER_SCRIPTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Droid Sans Fallback", "PingFang SC")
_STYLE = {
    "font.size": 12 * POINTS,
    "axes.titlesize": 12 * POINTS,
    "xtick.labelsize": 11 * POINTS,
    "ytick.labelsize": 11 * POINTS,
    "axes.labelpad": 2,
    "axes.linewidth": 0.5,
    "axes.edgecolor": "#888888",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "legend.fontsize": 6,
    "legend.frameon": False,
    "legend.labelspacing": 0.3,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.4,
    "legend.borderaxespad": 0,
    "text.parse_math": False,  # a prompt may have dollar signs
    "pdf.fonttype": 42,  # journals refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "focality",  # so that the same figure gives the same bytes
}
_NO_DATE: dict[str, Any] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def pages(drawing: Drawing, width: float, formats: Sequence[str], tallest: float) -> list[dict[str, bytes]]:
    """The content of each format. A figure that is taller than `tallest` is cut between its rows."""
    chart = drawing.chart
    columns = chart.columns_in(width * PIXELS)
    rows = in_rows(chart.at(drawing.stop, width * PIXELS / columns), columns)
    installed = {font.name for font in font_manager.fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in _OTHER_SCRIPTS if name in installed), "sans-serif"]
    defaults = {name: value for name, value in rcParamsDefault.items() if not name.startswith("backend")}
    with rc_context(defaults | _STYLE | {"font.family": fonts}):  # type: ignore[arg-type]
        sheets = [_sheet(drawing, part, columns, width, tallest) for part in _parts(rows, tallest - 1.2)]
        return [{format: _content(sheet, format) for format in formats} for sheet in sheets]


def _content(sheet: Figure, format: str) -> bytes:
    file = io.BytesIO()
    sheet.savefig(file, format=format, metadata=_NO_DATE[format])
    sheet.set_layout_engine("none")  # laying it out again would take as long, and move it a little
    return file.getvalue()


def _inches(row: Sequence[Plot]) -> float:
    return (max(plot.height for plot in row) * _FLATTER + 26 * any(plot.title or plot.note for plot in row)) / PIXELS


def _parts(rows: Sequence[list[Plot]], room: float) -> list[list[list[Plot]]]:
    parts: list[list[list[Plot]]] = []
    for row in rows:
        if not parts or sum(map(_inches, [*parts[-1], row])) > room:
            parts.append([])
        parts[-1].append(row)
    return parts


def _fitted(wrap: Callable[[int], list[str]], inches: float, size: float, weight: str = "normal") -> list[str]:
    """`wrap` gives lines of at most so many characters. They are measured, since characters differ in width."""
    font = font_manager.FontProperties(size=size, weight=weight)
    for characters in range(int(inches * 72 / (0.5 * size)), _LEAST_CHARACTERS, -2):
        lines = wrap(characters)
        if all(text_to_path.get_text_width_height_descent(line, font, False)[0] <= 72 * inches for line in lines):
            return lines
    return wrap(_LEAST_CHARACTERS)


def _wrapped(label: str, inches: float, size: float, weight: str = "normal") -> list[str]:
    return _fitted(partial(textwrap.wrap, one_line(label)), inches, size, weight)


def _sheet(drawing: Drawing, rows: Sequence[list[Plot]], columns: int, width: float, tallest: float) -> Figure:
    """All sizes are in inches, but those of text."""
    title = _wrapped(drawing.title, width - 0.15, 7.5, "bold")
    subtitle = _wrapped(drawing.subtitle, width - 0.15, 6.5)
    title_height = 0.04 + len(title) * 9 / 72
    header = title_height + len(subtitle) * 8 / 72
    legend = _Legend.of(drawing.chart.legend, rows, width)
    height = min(tallest, header + sum(map(_inches, rows)) + legend.height)

    sheet = Figure((width, height))
    room = (0, legend.height / height, 1, 1 - (header + legend.height) / height)
    sheet.set_layout_engine("constrained", rect=room, w_pad=0.03, h_pad=0.03, wspace=0.02, hspace=0.01)
    sheet.text(0.01, 1 - 0.02 / height, "\n".join(title), va="top", size=7.5, weight="bold")
    sheet.text(0.01, 1 - title_height / height, "\n".join(subtitle), va="top", size=6.5, color="#555555")
    legend.draw(sheet)
    for plot, cell in _cells(sheet, rows, columns):
        _draw(sheet.add_subplot(cell), plot, width / columns)
    return sheet


def _cells(sheet: Figure, rows: Sequence[list[Plot]], columns: int) -> Iterator[tuple[Plot, SubplotSpec]]:
    """Plots line up, unless the names beside some would squeeze the others."""
    line_up = len({_has_names(plot) for row in rows for plot in row}) == 1
    around = 0.45 if line_up else 0  # in one grid, the ratios are those of the plots without their titles and axes
    heights = [max(0.15, _inches(row) - around) for row in rows]
    grid = sheet.add_gridspec(len(rows), columns, height_ratios=heights)
    for row, plots in enumerate(rows):
        for column, plot in enumerate(plots):
            cell = grid[row, column]
            yield plot, cell if line_up else cell.subgridspec(1, 1)[0]


class _Legend(NamedTuple):
    keys: list[Key]
    names: list[str]  # in lines that fit the sheet
    columns: int

    @classmethod
    def of(cls, keys: Sequence[Key], rows: Sequence[list[Plot]], width: float) -> Self:
        """Of the keys that these plots use."""
        traces = [trace for row in rows for plot in row for trace in plot.data]
        groups = {trace.get("legendgroup") for trace in traces}
        symbols = {trace.get("marker", {}).get("symbol") for trace in traces}
        used = [key for key in keys if key.name in groups or key.shape in symbols]
        names = [_wrapped(key.name, width - 0.35, 6) for key in used]
        longest = max((len(line) for name in names for line in name), default=0)
        fitting = int(width * 72 / (3.4 * longest + 20))
        return cls(used, ["\n".join(name) for name in names], max(1, min(len(used), fitting)))

    @property
    def height(self) -> float:
        lines = sum(1 + name.count("\n") for name in self.names)
        return math.ceil(lines / self.columns) * 8.5 / 72 + 0.05 if self.keys else 0

    def draw(self, sheet: Figure) -> None:
        if self.keys:
            handles = [_handle(key) for key in self.keys]
            sheet.legend(handles, self.names, loc="lower center", ncols=self.columns)


def _handle(key: Key) -> Line2D:
    if key.shape in _LINES:
        return Line2D([], [], color=key.colour, linestyle=_LINES[key.shape], linewidth=1.1)
    return Line2D([], [], color=key.colour, linestyle="", markersize=4.5, **_marker(key.shape))


def _marker(symbol: str) -> dict[str, Any]:
    return {"marker": _MARKERS[symbol], "fillstyle": "none" if symbol.endswith("open") else "full"}


def _has_names(plot: Plot) -> bool:
    """Beside it, where they take much of its width."""
    return "ticktext" in plot.layout["yaxis"]


def _draw(axes: Axes, plot: Plot, width: float) -> None:
    for trace in plot.data:
        {"scatter": _scatter, "bar": _bar, "heatmap": _heat_map}[trace["type"]](axes, trace)
    for shape in plot.layout["shapes"]:
        line, at = (axes.axvline, shape["x0"]) if shape["xref"] == "x" else (axes.axhline, shape["y0"])
        line(at, color=shape["line"]["color"], linewidth=0.6, linestyle=":")
    for label in plot.layout["annotations"]:
        _label(axes, label)
    _axis(axes, "x", plot.layout["xaxis"])
    _axis(axes, "y", plot.layout["yaxis"])
    room = width - (1.2 if _has_names(plot) else 0.4)
    heading = _fitted(plot.heading, room, 12 * POINTS)
    axes.set_title("\n".join(heading), pad=POINTS * (plot.layout["margin"]["t"] - 3), y=1)


def _colour(colour: str) -> Any:
    if not colour.startswith("rgb"):
        return colour
    red, green, blue, *opacity = map(float, re.findall(r"[\d.]+", colour))
    return red / 255, green / 255, blue / 255, *opacity


def _floats(values: Any) -> np.ndarray:
    return np.array(values, float)  # None becomes NaN


def _scatter(axes: Axes, trace: dict[str, Any]) -> None:
    x, y, line, marker = _floats(trace["x"]), _floats(trace["y"]), trace.get("line", {}), trace.get("marker", {})
    style = {"linewidth": line.get("width", 0) * POINTS, "linestyle": _LINES[line.get("dash", "solid")]}
    if "colorbar" in marker:
        _colour_bar(axes, _scale(marker["colorscale"], marker["cmin"], marker["cmax"]), marker["colorbar"])
    elif "fill" in trace:
        for part in np.ma.clump_unmasked(np.ma.masked_invalid(x)) if len(x) else ():
            axes.fill(x[part], y[part], facecolor=_colour(trace["fillcolor"]), edgecolor=line.get("color"), **style)
    else:
        colour = line.get("color") or marker["color"]
        if "markers" in trace["mode"]:
            style |= _marker(marker.get("symbol", "circle")) | {"markersize": marker["size"] * POINTS * 0.85}
        axes.plot(x, y, color=colour, markeredgewidth=0.9 if "line" in marker else 0, **style)
        if error := trace.get("error_y"):
            axes.vlines(x, y - _floats(error["arrayminus"]), y + _floats(error["array"]), colour, linewidth=0.6)


def _bar(axes: Axes, trace: dict[str, Any]) -> None:
    x, y, marker = _floats(trace["x"]), _floats(trace["y"]), trace["marker"]
    axes.barh(y, x, trace["width"], color=marker["color"], alpha=marker["opacity"], linewidth=0)
    if error := trace.get("error_x"):
        axes.hlines(y, x - _floats(error["arrayminus"]), x + _floats(error["array"]), error["color"], linewidth=0.6)


def _heat_map(axes: Axes, trace: dict[str, Any]) -> None:
    scale = _scale(trace["colorscale"], trace["zmin"], trace["zmax"])
    seamless: dict[str, Any] = {"edgecolors": "face", "linewidth": 0.1}
    axes.pcolor(
        trace["x"], trace["y"], _floats(trace["z"]), cmap=scale.cmap, vmin=trace["zmin"], vmax=trace["zmax"], **seamless
    )
    _colour_bar(axes, scale, trace["colorbar"])


def _scale(colours: Sequence[Any], least: float, most: float) -> ScalarMappable:
    return ScalarMappable(Normalize(least, most), LinearSegmentedColormap.from_list("", list(map(tuple, colours)), 255))


def _colour_bar(axes: Axes, scale: ScalarMappable, spec: dict[str, Any]) -> None:
    is_below = spec.get("orientation") == "h"
    where: dict[str, Any] = {"location": "bottom", "shrink": 0.6, "aspect": 30} if is_below else {"aspect": 22}
    bar = axes.figure.colorbar(scale, ax=axes, pad=0.03, **where)
    bar.set_ticks(spec["tickvals"], labels=spec["ticktext"])
    bar.set_label(plain(spec["title"]["text"]))
    bar.ax.tick_params(length=1.5, width=0.5, pad=1)
    bar.ax.spines[:].set_visible(False)
    assert bar.solids is not None
    bar.solids.set(rasterized=False, edgecolor="face")


def _label(axes: Axes, label: dict[str, Any]) -> None:
    """Above the plot."""
    style = {"size": label["font"]["size"] * POINTS, "color": _colour(label["font"]["color"])}
    if "bgcolor" in label:
        style["bbox"] = {"facecolor": _colour(label["bgcolor"]), "linewidth": 0, "pad": 1.5}
    where: dict[str, Any] = {
        "xycoords": axes.get_xaxis_transform(),
        "textcoords": "offset points",
        "ha": "center",
        "va": "bottom",
    }
    rise = 3 if "bgcolor" in label else 1
    axes.annotate(
        plain(label["text"]), (label["x"], 1), (0, rise), rotation=-label.get("textangle", 0), **where, **style
    )


def _axis(axes: Axes, direction: str, spec: dict[str, Any]) -> None:
    axis = axes.xaxis if direction == "x" else axes.yaxis
    axis.set_label_text(plain(spec["title"]["text"]))
    axis.set_tick_params(length=2 * bool(spec["ticks"]), width=0.5, pad=1.5, color="#888888")
    if "tickvals" in spec:
        angle = -spec.get("tickangle", 0)
        style = {"rotation": angle, "ha": "right", "va": "center", "rotation_mode": "anchor"} if angle else {}
        size = spec.get("tickfont", {}).get("size", 11) * POINTS
        axis.set_ticks(spec["tickvals"], list(map(plain, spec["ticktext"])), size=size, **style)
    else:
        is_whole = spec.get("dtick") == 1
        axis.set_major_locator(MaxNLocator(8 if is_whole else 4, integer=is_whole, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{round(value, 9) + 0:,.9g}".replace("-", "−")))
    if "range" in spec:
        (axes.set_xlim if direction == "x" else axes.set_ylim)(spec["range"])
    if spec.get("showgrid", True):
        axis.grid(color=spec["gridcolor"], linewidth=0.5)
    axes.spines["bottom" if direction == "x" else "left"].set_visible(spec["showline"])
