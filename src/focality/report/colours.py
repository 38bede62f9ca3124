"""The colours of all figures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Self

import numpy as np
from plotly.colors import hex_to_rgb, sample_colorscale, unlabel_rgb

from focality.games.roles import Typology
from focality.stats.curves import Curves
from focality.stats.seeds import seed_groups

INK, GREY = "#222222", "#999999"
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
    "total": INK,
    "accuracy": INK,
    "joint": "#D55E00",
}
# For targets and other series: Paul Tol's muted colours and two more, so that none is mistaken for a type.
OTHERS = ("#332288", "#CC6677", "#44AA99", "#999933", "#882255", "#88CCEE", "#AA4499", "#117733", "#DDCC77")
OTHERS_AND_SPARES = (*OTHERS, "#661100", "#6699CC")
# For the types of a user's own roles, of which there can be 15 besides context_free. Single roles come first.
_OWN_TYPES = ("#0072B2", "#E69F00", "#009E73", "#EE3377", *OTHERS_AND_SPARES)
DIVERGING = [[0, "#2166AC"], [0.5, "#F7F7F7"], [1, "#B2182B"]]
SEQUENTIAL = [[0, "#F7F7F7"], [1, "#B2182B"]]


@dataclass(frozen=True)
class Palette:
    """It is made once for a report, so that a type or a target has one colour in all its figures."""

    types: Mapping[str, str]
    targets: Mapping[str, str]

    @classmethod
    def of(cls, targets: Sequence[Curves] = (), studied: Iterable[tuple[str, Sequence[str]]] = ()) -> Self:
        """`studied` has a target's name and the words' roles for each prompt that is shown close up."""
        types = [name for target in targets for probed in target.probed.values() for name in probed.types]
        names = [target.name for target in targets]
        for target, roles in studied:
            types += Typology.of(roles).types
            names.append(target)
        ends = [target.at([target.last_moment]) for target in targets]  # side by side, more of them count as seeds
        return cls(type_colours(types), in_turn([*names, *seed_groups(targets), *seed_groups(ends)]))


def in_turn(names: Iterable[Any]) -> dict[Any, str]:
    return dict(zip(dict.fromkeys(names), cycle(OTHERS_AND_SPARES)))


def type_colours(groups: Iterable[str]) -> dict[str, str]:
    """For types in their order, and any other groups. A role has the colour of its own type."""
    names = list(dict.fromkeys(groups))
    taken = {COLOURS[name] for name in names if name in COLOURS}
    spare = cycle(colour for colour in _OWN_TYPES if colour not in taken)
    return COLOURS | {name: next(spare) for name in names if name not in COLOURS}


def gradient(names: Sequence[Any]) -> dict[Any, str]:
    """Dark to light, for series that have an order."""
    colours = sample_colorscale("Viridis", np.linspace(0, 0.92, len(names)).tolist())
    return {n: "#{:02x}{:02x}{:02x}".format(*map(round, unlabel_rgb(c))) for n, c in zip(names, colours, strict=True)}


def diverging(share: float) -> str:
    """The colour of a heat map's cell, from blue at -1 to red at 1."""
    middle, end = (np.array(hex_to_rgb(DIVERGING[i][1])) for i in (1, 2 if share > 0 else 0))
    return "rgb({:.0f},{:.0f},{:.0f})".format(*middle + abs(share) * (end - middle))


def faint(colour: str, opacity: float) -> str:
    return "rgba({},{},{},{})".format(*hex_to_rgb(colour), opacity)
