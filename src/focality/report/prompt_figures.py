"""One prompt, close up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from focality.games.and_or import AndOr
from focality.games.focality import divide
from focality.games.interactions import Interactions, members
from focality.games.naming import layer_name, set_name
from focality.report.axes import logarithmic, named, numbered
from focality.report.bar_chart import NAME_WIDTH, bars
from focality.report.chart import Chart, Panel, unique
from focality.report.colours import GREY, INK, Palette, type_colours
from focality.report.figure import Figure
from focality.report.heat_chart import heat_maps
from focality.report.labels import shortened, text
from focality.report.line_chart import lines
from focality.report.rule_figures import overlap, strength_by_order
from focality.report.sentence_chart import sentence_chart
from focality.report.shared_sets_chart import shared_sets_chart
from focality.report.sliders import over_layers
from focality.runs.readings import Reading, explanation
from focality.stats.rules import RuleSet
from focality.stats.shared_sets import shared_sets

TOP, LINKED = 10, 6  # how many of the strongest sets have a bar, and how many a link under the sentence
LAST_TOKENS = 40  # whose scores are drawn; fixed text before a prompt can have hundreds
Colours = Mapping[str, str]
AtLayer = Callable[[int], tuple[Chart, pd.DataFrame]]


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
    and_or: AndOr | None = None  # at `layer`
    notes: Sequence[str] = ()  # on its players and rules

    @property
    def where(self) -> str:
        return layer_name(self.layer, len(self.game.scores))

    @property
    def rules(self) -> RuleSet | None:
        return self.and_or and RuleSet(self.target, self.game, self.layer, self.and_or)

    @property
    def reading(self) -> Reading:
        return Reading("", self.game.sequence or self.text, explanation(self.game.target, self.game.contrast))

    @property
    def layers(self) -> range:
        """Those that can be chosen."""
        return range(min(self.layer, 1 + self.first_layer_is_blind), len(self.game.scores) + 1)


def _over_layers(
    game: Interactions, layer: int | None, layers: Sequence[int], draw: AtLayer
) -> tuple[Chart, pd.DataFrame]:
    """It starts at `layer`, by default the last. Without `layers`, that is the only one."""
    game.at(layer)  # it refuses a layer that is not there
    layer = layer or len(game.scores)
    layers = layers or [layer]
    charts, tables = zip(*map(draw, layers), strict=True)
    choice = over_layers(layers, layer, [layer_name(each, len(game.scores)) for each in layers])
    return Chart.of_stops(charts, choice), pd.concat(tables, ignore_index=True)


def _shapley_table(game: Interactions, values: np.ndarray, layer: int) -> pd.DataFrame:
    return pd.DataFrame({"word": game.labels, "role": game.roles, "value": values[layer - 1], "layer": layer})


def sentence(game: Interactions, layer: int | None = None, k: int = LINKED) -> Figure:
    return sentences({"": game}, layer, k)


def sentences(
    games: Mapping[str, Interactions],
    layer: int | None = None,
    k: int = LINKED,
    *,
    layers: Sequence[int] = (),
    colours: Colours | None = None,
) -> Figure:
    """A panel for each target. One with fewer layers is shown at its last."""
    deepest = max(games.values(), key=lambda game: len(game.scores))
    by_type = colours or type_colours(deepest.types)
    values = {target: game.shapley_values() for target, game in games.items()}

    def draw(layer: int) -> tuple[Chart, pd.DataFrame]:
        charts, tables = [], []
        for target, game in games.items():
            own, title = min(layer, len(game.scores)), target if len(games) > 1 else ""
            where = layer_name(own, len(game.scores))
            charts.append(sentence_chart(title, game, values[target][own - 1], own, k, by_type, where))
            rows = [
                ("Shapley value", *word) for word in zip(game.labels, game.roles, values[target][own - 1], strict=True)
            ]
            rows += [("interaction", " ".join(found.words), found.type, found.effect) for found in game.top(k, own)]
            table = pd.DataFrame(rows, columns=["measure", "words", "type", "value"])
            tables.append(table.assign(target=target, layer=own))
        plots, legend = [chart.plots[0] for chart in charts], unique(key for chart in charts for key in chart.legend)
        chart = Chart(plots, min(2, len(plots)), legend, least_width=420)
        return chart, pd.concat(tables)

    chart, table = _over_layers(deepest, layer, layers, draw)
    caption = (
        "A red word raises the score and a blue one lowers it, by its Shapley value. Each row links the words of "
        "one of the strongest interactions, in the colour of its type. A small number tells repeated words apart."
    )
    return Figure("sentence", "The words and their strongest sets", caption, chart, table.drop_duplicates())


def shared(games: Mapping[str, Interactions], layer: int, layers: Sequence[int], palette: Palette) -> Figure:
    def draw(layer: int) -> tuple[Chart, pd.DataFrame]:
        table = shared_sets(games, layer, LINKED)
        return shared_sets_chart(table, list(games), palette.targets), table

    deepest = max(games.values(), key=lambda game: len(game.scores))
    caption = (
        f"A row is a set that is among the {LINKED} strongest for some target, and a full row is shared by all. "
        "Each target gains and loses sets against the one before it. A target with fewer layers is at its last."
    )
    title = "The sets that the targets share, gain and lose"
    return Figure("shared-sets", title, caption, *_over_layers(deepest, layer, layers, draw))


def strongest(
    game: Interactions,
    layer: int | None = None,
    k: int = TOP,
    *,
    layers: Sequence[int] = (),
    colours: Colours | None = None,
) -> Figure:
    by_type = colours or type_colours(game.types)

    def draw(layer: int) -> tuple[Chart, pd.DataFrame]:
        top = game.top(k, layer)
        names = [" ".join(found.words) or "∅" for found in top]
        labels = {name: _coloured(game, found.subset, by_type) for name, found in zip(names, top, strict=True)}
        table = pd.DataFrame(top).assign(words=names, layer=layer)
        panel = Panel("", table.assign(value=table["effect"]), "Interaction I")
        return bars([panel], "words", "type", 1, colours=by_type, label=labels.__getitem__), table

    caption = (
        "Each bar is what a set of words adds to the score only when all of them are present. "
        "A word has the colour of its role."
    )
    title = f"The {min(k, game.scores.shape[1])} strongest interactions"
    return Figure("strongest", title, caption, *_over_layers(game, layer, layers, draw))


def _coloured(game: Interactions, subset: int, colours: Colours) -> str:
    """A set's words in the colours of their roles, in short lines."""
    label, length, labels = "", 0, game.labels
    between = " ·" if any(" " in word for word in game.words) else ""
    for i in members(subset):
        word = shortened(labels[i], NAME_WIDTH)
        is_full = length > 0 and length + len(word) > NAME_WIDTH + 6
        if label:
            label += between + ("<br>" if is_full else " ")
        label += f'<span style="color:{colours[game.roles[i]]}">{text(word)}</span>'
        length = len(word) + 1 + (0 if is_full else length)
    return label or "∅"


def across_layers(game: Interactions, layer: int | None = None, k: int = TOP, skip_first_layer: bool = False) -> Figure:
    strength = divide(np.abs(game.effects), game.strengths.mean[:, None])
    layers = np.arange(1 + skip_first_layer, len(strength) + 1)
    parts = []
    for rank, found in enumerate(game.top(k, layer), 1):
        columns = {"set": f"{rank}. {set_name(game.words, members(found.subset))}", "type": found.type, "layer": layers}
        parts.append(pd.DataFrame(columns | {"value": strength[layers - 1, found.subset]}))
    table = pd.concat(parts)
    title = f"The strongest sets of {layer_name(layer or len(strength), len(strength))}, across layers"
    caption = "A set's strength |I| is divided by Z, the mean strength of all sets at that layer. So 1 is average."
    return Figure("across-layers", title, caption, lines([Panel("", table, "|I| / Z")], "layer", "set", 1), table)


def concentration(game: Interactions, layer: int | None = None, *, layers: Sequence[int] = ()) -> Figure:
    k = np.unique(np.geomspace(1, game.scores.shape[1], 120).round().astype(int))
    axis = logarithmic(numbered("k", k, "Number of sets, k"))
    colours = {"the strongest k": INK, "if all were equal": GREY}

    def draw(layer: int) -> tuple[Chart, pd.DataFrame]:
        carried = np.cumsum(np.sort(np.abs(game.at(layer)))[::-1])
        shares = np.concatenate([divide(carried[k - 1], carried[-1]), k / len(carried)])
        table = pd.DataFrame({"sets": np.repeat(list(colours), len(k)), "k": np.tile(k, 2), "value": shares})
        panel = Panel("", table, "Share of Σ|I|", None, (0, 1.03))
        return lines([panel], axis, "sets", 1, colours=colours), table.assign(layer=layer)

    caption = "The further the first curve is above the grey one, the more a few interactions explain the layer."
    return Figure("concentration", "How much the top k carry", caption, *_over_layers(game, layer, layers, draw))


def shapley(
    game: Interactions, layer: int | None = None, *, layers: Sequence[int] = (), colours: Colours | None = None
) -> Figure:
    values, by_role = game.shapley_values(), colours or type_colours(game.types)

    def draw(layer: int) -> tuple[Chart, pd.DataFrame]:
        table = _shapley_table(game, values, layer)
        return bars([Panel("", table, "Shapley value")], "word", "role", 1, colours=by_role), table

    caption = "The bars add up to the whole prompt's score. Each has the colour of its word's role."
    return Figure("shapley", "Shapley values", caption, *_over_layers(game, layer, layers, draw))


def positions(tokens: tuple[str, ...], by_position: dict[str, np.ndarray]) -> Figure:
    panels, tokens = [], tokens[-LAST_TOKENS:]
    for mask, all_scores in by_position.items():
        scores = all_scores[:, -LAST_TOKENS:]
        layer, token = np.indices(scores.shape).reshape(2, -1)
        columns = {"mask": mask, "layer": layer + 1, "token": token, "text": np.array(tokens)[token]}
        panels.append(Panel(mask, pd.DataFrame(columns | {"value": scores.ravel()}), "Score v", 0))
    names = {i: token.strip(" ") or "␣" for i, token in enumerate(tokens)}
    return Figure(
        "positions",
        "The score at every token",
        "The score is 1 (dark red) where masking changes nothing, and falls where a token's feature depends on the "
        "masked words. The probe reads the last column.",
        heat_maps(panels, named("token", names, "Token", tickangle=-60), "layer", 3),
        pd.concat(panel.data for panel in panels),
    )


def sentence_figures(studies: Sequence[PromptStudy], palette: Palette) -> list[Figure]:
    """For one prompt, with a study for each target."""
    games, layer = {study.target: study.game for study in studies}, max(study.layer for study in studies)
    first = min(layer, max(study.layers[0] for study in studies))
    layers = range(first, max(study.layers[-1] for study in studies) + 1)
    figures = [sentences(games, layer, layers=layers, colours=palette.types)]
    if len(games) > 1:
        figures.append(shared(games, layer, layers, palette))
    return _about(studies, figures)


def rule_figures(studies: Sequence[PromptStudy], palette: Palette) -> list[Figure]:
    """For one prompt, with a study that has rules for each target."""
    rule_sets = [study.rules for study in studies if study.rules]
    figures = [overlap(rule_sets)] if len(rule_sets) > 1 else []
    figures.append(strength_by_order(rule_sets, palette))
    where = " or ".join(dict.fromkeys(study.where for study in studies))
    return [replace(figure, method=f"{figure.method}; {where}") for figure in _about(studies, figures)]


def prompt_figures(study: PromptStudy, palette: Palette | None = None) -> list[Figure]:
    """All but the sentence, which several targets share."""
    game, layer, layers, colours = study.game, study.layer, study.layers, palette.types if palette else None
    figures = [strongest(game, layer, layers=layers, colours=colours)]
    if len(game.scores) > 1:
        figures.append(across_layers(game, layer, skip_first_layer=study.first_layer_is_blind))
    figures += [concentration(game, layer, layers=layers), shapley(game, layer, layers=layers, colours=colours)]
    figures += [positions(study.tokens, study.by_position)] if study.by_position else []
    return _about([study], figures)


def _about(studies: Sequence[PromptStudy], figures: Sequence[Figure]) -> list[Figure]:
    who = studies[0].target if len(studies) == 1 else f"{len(studies)} targets"
    methods = " or ".join(dict.fromkeys(study.method for study in studies))
    subject = f"{who} on “{shortened(studies[0].text, 120)}”"
    return [replace(figure, subject=subject, method=methods) for figure in figures]
