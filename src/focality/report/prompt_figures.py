"""One prompt, close up."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from focality.games.focality import divide
from focality.games.interactions import Interactions, members
from focality.report.charts import Panel, bars, heat_maps, lines
from focality.report.figure import Figure, numbers, text, type_colours
from focality.report.grid import Grid
from focality.runs.readings import Reading, explanation

TOP = 10
LAST_TOKENS = 40  # whose scores are drawn; fixed text before a prompt can have hundreds


@dataclass(frozen=True)
class PromptStudy:
    target: str
    text: str
    continuation: str
    game: Interactions
    layer: int
    first_layer_is_blind: bool = False
    tokens: tuple[str, ...] = ()
    by_position: dict[str, np.ndarray] | None = None  # a description of the mask: v, [layers, tokens]
    method: str = ""  # with the format, in words

    @property
    def reading(self) -> Reading:
        return Reading("", self.game.sequence or self.text, explanation(self.game.target, self.game.contrast))


def layer_name(game: Interactions, layer: int) -> str:
    """Log-odds has a single row."""
    return "the output" if len(game.scores) == 1 else f"layer {layer}"


def strongest(game: Interactions, layer: int | None = None, k: int = TOP) -> Figure:
    layer = layer or len(game.scores)
    top = game.top(k, layer)
    table = pd.DataFrame(top).assign(words=[" ".join(found.words) for found in top], layer=layer)
    colours = type_colours(game.types)
    words = [
        f'<span style="color:{colours[role]}">{text(word)}</span>'
        for word, role in zip(game.labels, game.roles, strict=True)
    ]
    labels = [" ".join(words[i] for i in members(found.subset)) or "∅" for found in top]
    grid = Grid(1, 1, height=26 * len(top) + 20)
    ticks = {"tickvals": list(range(len(top))), "ticktext": labels, "autorange": "reversed", "showgrid": False}
    axes = grid.axes(
        0, layer_name(game, layer).capitalize(), "Interaction I", "Set of words", {"zeroline": True}, ticks
    )
    for kind, rows in table.groupby("type", sort=False):
        bar = {"type": "bar", "orientation": "h", "x": rows["effect"].tolist(), "y": rows.index.tolist(), "width": 0.7}
        grid.add(
            bar | axes | {"name": kind, "marker": {"color": colours[kind]}, "showlegend": True, "hoverinfo": "x+name"}
        )
    grid.layout["barmode"] = "overlay"
    return Figure(
        "strongest",
        f"The {len(top)} strongest interactions",
        "Each bar is what a set of words adds to the score only when all of them are present. "
        "A word has the colour of its role, as under Shapley values; a small number tells repeated words apart.",
        grid.spec(),
        table,
    )


def across_layers(game: Interactions, layer: int | None = None, k: int = TOP, skip_first_layer: bool = False) -> Figure:
    strength = divide(np.abs(game.effects), game.strengths.mean[:, None])
    layers = np.arange(1 + skip_first_layer, len(strength) + 1)
    table = pd.concat(
        pd.DataFrame(
            {
                "set": f"{i}. {' '.join(s.words)}",
                "type": s.type,
                "layer": layers,
                "value": strength[layers - 1, s.subset],
            }
        )
        for i, s in enumerate(game.top(k, layer), 1)
    )
    colours = dict(zip(table["set"], table["type"].map(type_colours(game.types)), strict=True))
    spec = lines([Panel("", table, "|I| / Z")], "layer", "set", 1, colours=colours)
    for i, trace in enumerate(spec["data"]):  # sets of one type share a colour, so markers tell them apart
        trace |= {"mode": "lines+markers", "marker": {"symbol": i % 25, "size": 7}}
    spec["layout"]["legend"] = {"x": 1.02, "y": 1, "tracegroupgap": 0}
    spec["layout"]["margin"]["t"] = 24
    caption = "Each of those sets' strength relative to the layer's mean, coloured by its type; 1 is average."
    return Figure("across-layers", "Their strength across layers", caption, spec, table)


def concentration(game: Interactions, layer: int | None = None) -> Figure:
    layer = layer or len(game.scores)
    carried = np.cumsum(np.sort(np.abs(game.at(layer)))[::-1])
    k = np.unique(np.geomspace(1, len(carried), 120).round().astype(int))
    curves = {"the strongest k": divide(carried[k - 1], carried[-1]), "if all were equal": k / len(carried)}
    table = pd.concat(pd.DataFrame({"sets": name, "k": k, "value": value}) for name, value in curves.items())
    colours = dict(zip(curves, ("#222222", "#BBBBBB"), strict=True))
    spec = lines(
        [Panel(layer_name(game, layer).capitalize(), table, "Share of Σ|I|", None, (0, 1.03))],
        "k",
        "sets",
        1,
        colours=colours,
    )
    spec["layout"]["xaxis"] |= {"type": "log", "dtick": 1, "title": {"text": "Number of sets, k", "standoff": 6}}
    caption = "The further the dark curve is above the grey one, the more a few interactions explain the layer."
    return Figure("concentration", "How much the top k carry", caption, spec, table)


def shapley(game: Interactions, layer: int | None = None) -> Figure:
    layer = layer or len(game.scores)
    table = pd.DataFrame({"word": game.labels, "role": game.roles, "value": game.shapley_values()[layer - 1]})
    caption = "Each word's fair share of the whole prompt's score: every interaction is split evenly among its words."
    spec = bars(
        [Panel(layer_name(game, layer).capitalize(), table, "Shapley value")],
        "word",
        "role",
        1,
        colours=type_colours(game.types),
    )
    return Figure("shapley", "Shapley values", caption, spec, table)


def positions(tokens: tuple[str, ...], by_position: dict[str, np.ndarray]) -> Figure:
    panels, tokens = [], tokens[-LAST_TOKENS:]
    for mask, all_scores in by_position.items():
        scores = all_scores[:, -LAST_TOKENS:]
        layer, token = np.indices(scores.shape).reshape(2, -1)
        columns = {"mask": mask, "layer": layer + 1, "token": token, "text": np.array(tokens)[token]}
        panels.append(Panel(mask, pd.DataFrame(columns | {"value": scores.ravel()}), "Layer", scale="v"))
    ticks = {
        "tickmode": "array",
        "tickvals": numbers(range(len(tokens))),
        "ticktext": [text(t.replace("\n", "↵").strip() or "␣") for t in tokens],
    }
    return Figure(
        "positions",
        "The score at every token",
        "v is 1 (dark red) where masking changes nothing, and falls where a token's feature depends on the "
        "masked words. The probe reads the last column.",
        heat_maps(panels, "token", "layer", 3, ratios=False, x_axis=ticks | {"tickangle": -60}),
        pd.concat(panel.data for panel in panels),
    )


def prompt_figures(study: PromptStudy) -> list[Figure]:
    game, layer = study.game, study.layer
    figures = [strongest(game, layer)]
    if len(game.scores) > 1:
        figures.append(across_layers(game, layer, skip_first_layer=study.first_layer_is_blind))
    figures += [concentration(game, layer), shapley(game, layer)]
    return figures + ([positions(study.tokens, study.by_position)] if study.by_position else [])
