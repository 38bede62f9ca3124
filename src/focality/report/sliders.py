"""What a reader can choose in a figure, and which of the page's controls moves that choice."""

from collections.abc import Sequence

import numpy as np

from focality.games.focality import BANDS, in_band
from focality.report.chart import Choice
from focality.report.line_chart import Slider
from focality.stats.changes import Span, span_name
from focality.stats.curves import Curves
from focality.stats.run_story import band_name


def over_moments(curves: Curves) -> Slider | None:
    """None for a model at one moment."""
    epochs, word = curves.epochs.tolist(), curves.about.axis
    choice = Choice(word, [curves.name_of(epoch) for epoch in epochs], word, epochs, len(epochs) - 1)
    return Slider("epoch", epochs, choice) if curves.is_run else None


def over_bands(layers: int) -> Slider:
    """The chosen layer picks the band that holds it."""
    firsts = [1 + float(np.argmax(in_band(layers, band))) for band in BANDS]
    labels = [band_name(band, layers) for band in BANDS]
    return Slider("band", BANDS, Choice("band", labels, "layer", firsts, len(BANDS) - 1, layers))


def over_spans(curves: Curves, spans: Sequence[Span], start: Span) -> Slider:
    """The chosen epoch picks the span that led to it."""
    labels = [span_name(curves, span) for span in spans]
    after_starts = [float(np.nextafter(first, np.inf)) for first, _ in spans]
    choice = Choice("span", labels, curves.about.axis, after_starts, spans.index(start), float(curves.epochs[-1]))
    return Slider("start", [first for first, _ in spans], choice)


def over_layers(layers: Sequence[int], start: int, names: list[str]) -> Choice:
    return Choice("layer", names, "layer", list(layers), layers.index(start))
