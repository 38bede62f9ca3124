"""A figure, and the colours and labels of all figures. One definition serves the page, W&B and notebooks."""

import html
from collections.abc import Sequence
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
DIVERGING = [[0, "#2166AC"], [0.5, "#F7F7F7"], [1, "#B2182B"]]
DASHES = ("solid", "dash", "dot", "dashdot", "longdash")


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
    return html.escape(f"{value:.4g}" if isinstance(value, float) else str(value), quote=False).replace("$", "&#36;")


def numbers(values: Any) -> list[Any]:
    array = np.round(np.asarray(values, float), 3)
    return np.where(np.isfinite(array), array, None).tolist()  # type: ignore[call-overload]


def palette(names: Sequence[Any]) -> dict[Any, str]:
    return {name: COLOURS.get(name, OTHERS[i % len(OTHERS)]) for i, name in enumerate(dict.fromkeys(names))}


def gradient(names: Sequence[Any]) -> dict[Any, str]:
    """Dark to light, for series that have an order."""
    colours = sample_colorscale("Viridis", np.linspace(0, 0.92, len(names)).tolist())
    return {n: "#{:02x}{:02x}{:02x}".format(*map(round, unlabel_rgb(c))) for n, c in zip(names, colours, strict=True)}


def faint(colour: str, opacity: float) -> str:
    return "rgba({},{},{},{})".format(*hex_to_rgb(colour), opacity)
