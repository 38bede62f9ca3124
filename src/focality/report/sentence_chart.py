"""One prompt as a sentence: its words in the colours of their Shapley values, over links between its strongest sets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from focality.games.interactions import Interaction, Interactions, members
from focality.report.axes import HOVER_WIDTH, above, axis_spec, layout
from focality.report.chart import Chart, Key, Plot, unique
from focality.report.colours import DIVERGING, diverging
from focality.report.heat_chart import colour_bar
from focality.report.labels import shortened, text, wrapped

_LONGEST = 16  # characters of a word or a phrase
_CHARACTER, _SMALL_CHARACTER, _ROW, _BESIDE, _BELOW = 8, 5.8, 22, 80, 62  # in pixels
_BLACK, _WHITE = "rgb(20,20,20)", "rgb(255,255,255)"  # in this notation, the page's dark theme leaves them alone


def sentence_chart(
    title: str, game: Interactions, shapley: np.ndarray, layer: int, count: int, colours: Mapping[str, str], where: str
) -> Chart:
    """`shapley` has each word's value at that layer, which is `where` in words."""
    sets = [found for found in game.top(count, layer) if found.effect]
    words = [shortened(label, _LONGEST) for label in game.labels]
    widths = np.array([max(len(word), 2) + 1.6 for word in words])
    places = (np.cumsum(widths) - widths / 2) / widths.sum()
    reach = float(np.abs(shapley).max()) or 1.0
    traces = [_link(found, row, places, abs(sets[0].effect), colours) for row, found in enumerate(sets)]
    traces.append(_colour_scale(reach, f"Shapley value at {where}"))
    labels = [
        _word(word, f"{label}: {role}", value, reach)
        for word, label, role, value in zip(words, game.labels, game.roles, shapley.tolist(), strict=True)
    ]

    height = 32 + _ROW * max(count, 3) + _BELOW
    # Where the words do not fit side by side, they get smaller, and then stand upright.
    small = [label | {"font": label["font"] | {"size": 11}, "borderpad": 1} for label in labels]
    upright = [label | {"textangle": -90} for label in small]
    rise, characters = 7 * max(map(len, words)) - 10, float(widths.sum())
    narrow = [
        {
            "below": _SMALL_CHARACTER * characters + _BESIDE,
            "layout": _layout(upright, places, sets, count, 32 + rise),
            "height": height + rise,
        },
        {
            "below": _CHARACTER * characters + _BESIDE,
            "layout": _layout(small, places, sets, count, 32),
            "height": height,
        },
    ]
    plot = Plot(title, traces, _layout(labels, places, sets, count, 32), height, narrow=narrow)
    legend = unique(Key(name, colours[name], "circle") for name in game.types if name in {each.type for each in sets})
    return Chart([plot], 1, legend)


def _word(word: str, name: str, value: float, reach: float) -> dict[str, Any]:
    font = {"size": 14, "color": _WHITE if abs(value) > 0.65 * reach else _BLACK}
    hover = f"{wrapped(name, HOVER_WIDTH)}<br>Shapley value: {value:+.3g}"
    return {"text": text(word), "bgcolor": diverging(value / reach), "font": font, "borderpad": 3, "hovertext": hover}


def _link(found: Interaction, row: int, places: np.ndarray, most: float, colours: Mapping[str, str]) -> dict[str, Any]:
    xs, share = places[list(members(found.subset))], abs(found.effect) / most
    hover = f"<b>{wrapped(' '.join(found.words), HOVER_WIDTH)}</b><br>{text(found.type)}"
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "x": xs.round(4),
        "y": [row] * len(xs),
        "name": text(found.type),
        "legendgroup": found.type,
        "line": {"color": colours[found.type], "width": round(1 + 3 * share, 1)},
        "marker": {"size": 10},
        "hovertemplate": f"{hover}<br>Interaction I: {found.effect:+.3g}<extra></extra>",
    }


def _colour_scale(reach: float, title: str) -> dict[str, Any]:
    """Plotly draws a colour bar only for a trace, so this is one with no points."""
    ticks = [-reach, 0, reach]
    bar = colour_bar(title, ticks, [f"−{reach:.2g}", "0", f"{reach:+.2g}"])
    bar |= {"orientation": "h", "y": 0, "yanchor": "top", "ypad": 6, "len": 200, "lenmode": "pixels"}
    bar["title"]["side"] = "bottom"
    marker = {"color": [0], "colorscale": DIVERGING, "cmin": -reach, "cmax": reach, "colorbar": bar, "showscale": True}
    return {"type": "scatter", "mode": "markers", "x": [None], "y": [None], "marker": marker, "hoverinfo": "skip"}


def _layout(
    labels: Sequence[dict[str, Any]], places: np.ndarray, sets: Sequence[Interaction], count: int, top: int
) -> dict[str, Any]:
    bare: dict[str, Any] = {"ticks": "", "showline": False, "fixedrange": True}
    across = axis_spec("", tickvals=places.round(4), ticktext=[""] * len(places), range=[0, 1], **bare)
    effects = [f"{found.effect:+.3g}".replace("-", "−") for found in sets]
    rows = {"tickvals": list(range(len(sets))), "ticktext": effects, "range": [count - 0.5, -0.7]}
    spec = layout(across, axis_spec("Interaction I", showgrid=False, **rows, **bare))
    spec["annotations"] = [above(label, place) for label, place in zip(labels, places.tolist(), strict=True)]
    spec["margin"] = {"l": _BESIDE - 10, "r": 10, "t": top, "b": _BELOW}
    return spec
