"""A figure, and the colours and labels of all figures. One definition serves the page, W&B and notebooks."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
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
    "prior": "#AAAAAA",
    "total": "#222222",
    "joint": "#D55E00",
}
# For targets and tasks: Paul Tol's muted colours, so that none is mistaken for a type.
OTHERS = ("#332288", "#CC6677", "#44AA99", "#999933", "#882255", "#88CCEE", "#AA4499", "#117733", "#DDCC77")
# For the types of a user's own roles, of which there can be 15 besides context_free. Single roles come first.
_OWN_TYPES = ("#0072B2", "#E69F00", "#009E73", "#D55E00", *OTHERS, "#661100", "#000000")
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
    """With three decimals, or more if all are small."""
    array = np.asarray(values, float)
    largest = np.abs(array).max(initial=0, where=np.isfinite(array)) or 1
    array = array.round(int(np.clip(2 - np.floor(np.log10(largest)), 3, 9)))
    return np.where(np.isfinite(array), array, None).tolist()  # type: ignore[call-overload]


def palette(names: Sequence[Any]) -> dict[Any, str]:
    return {name: COLOURS.get(name, OTHERS[i % len(OTHERS)]) for i, name in enumerate(dict.fromkeys(names))}


def type_colours(groups: Iterable[str]) -> dict[str, str]:
    """For one task's types in their order, and any other groups. A role has the colour of its own type."""
    names = list(dict.fromkeys(groups))
    taken = {COLOURS[name] for name in names if name in COLOURS}
    spare = cycle(colour for colour in _OWN_TYPES if colour not in taken)
    return COLOURS | {name: next(spare) for name in names if name not in COLOURS}


def gradient(names: Sequence[Any]) -> dict[Any, str]:
    """Dark to light, for series that have an order."""
    colours = sample_colorscale("Viridis", np.linspace(0, 0.92, len(names)).tolist())
    return {n: "#{:02x}{:02x}{:02x}".format(*map(round, unlabel_rgb(c))) for n, c in zip(names, colours, strict=True)}


def faint(colour: str, opacity: float) -> str:
    return "rgba({},{},{},{})".format(*hex_to_rgb(colour), opacity)
