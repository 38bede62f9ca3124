"""One prompt word by word, from estimates."""

import math
from dataclasses import replace

import numpy as np

from focality.report.bar_chart import bars
from focality.report.chart import Panel
from focality.report.colours import Palette
from focality.report.figure import Figure
from focality.report.labels import shortened
from focality.stats.word_values import WordStudy

PAIRS = 12  # that are shown
PAIRS_TITLE = "The strongest pairs that are clear, and then those nearest to it"
_WORDS_IN_A_PANEL = 24
NO_FOCALITY = "Focality is not estimated. It sums the many small interactions that a fit to a sample drops."


def word_notes(study: WordStudy) -> list[str]:
    estimates, count = study.estimates, len(study.labels)
    if estimates.fit is None:
        return [f"The budget covers all {estimates.coalitions:,} coalitions of the {count} words, so these are exact."]
    clear_words, clear_pairs = study.words()["clear"], study.pairs()["clear"]
    fit = (
        f"On coalitions that were held back, the fit behind the estimates has an R² of {estimates.fit:.2f}. That is "
        "the share that it explains of the differences between coalitions of the same size."
    )
    return [
        f"These are estimates at {study.where}, from {estimates.coalitions:,} coalitions of the {count} words. "
        f"The values of {clear_words.sum()} words and of {clear_pairs.sum():,} of the {len(clear_pairs):,} pairs stand "
        "clear of the noise, allowing for how many were tested. Four times the budget about halves the errors.",
        "Coalitions of the same size all have the same score." if math.isnan(estimates.fit) else fit,
        NO_FOCALITY,
    ]


def pair_note(study: WordStudy) -> str:
    table = study.pairs()
    note = f"The mean of all pairs is {table['value'].mean():+.2g}, so read a pair against that."
    rank = int(table["value"].abs().argmax())
    if rank < PAIRS:
        return note
    largest = table.iloc[rank]
    return (
        f"{note} The largest estimate is not clear, and so is not shown: {largest['first']} · {largest['second']}, "
        f"{largest['value']:+.2g} with a standard error of {largest['standard_error']:.2g}."
    )


def word_figures(study: WordStudy, palette: Palette) -> list[Figure]:
    figures = [_words(study, palette), *([_pairs(study, palette)] if len(study.labels) > 1 else [])]
    subject = f"{study.target} on “{shortened(study.text, 120)}”"
    return [replace(figure, subject=subject, method=f"{study.method}; {study.where}") for figure in figures]


def _words(study: WordStudy, palette: Palette) -> Figure:
    table = study.words()
    least, most = min(0, table["low"].min()), max(0, table["high"].max())
    margin = 0.03 * (most - least) or 1
    panels = []
    for rows in np.array_split(np.arange(len(table)), math.ceil(len(table) / _WORDS_IN_A_PANEL)):
        title = f"Words {rows[0] + 1} to {rows[-1] + 1}"
        panels.append(Panel(title, table.iloc[rows], "Shapley value", limits=(least - margin, most + margin)))
    caption = (
        "The bars add up to the whole prompt's score, and each has the colour of its word's role. "
        "A black line spans 95% of the error that comes from sampling coalitions."
    )
    chart = bars(panels, "word", "role", 3, colours=palette.types)
    return Figure("word-shapley", "The Shapley value of every word", caption, chart, table)


def _pairs(study: WordStudy, palette: Palette) -> Figure:
    table = study.pairs()
    shown = table.head(PAIRS)
    names = shown["first"] + " · " + shown["second"] + np.where(shown["clear"], "", " (not clear)")
    chart = bars([Panel("", shown.assign(pair=names), "Pair interaction")], "pair", "type", 1, colours=palette.types)
    caption = (
        "A bar is how much more two words add together than apart, averaged over the other words that are kept. "
        "A pair that is not clear may be chance among so many, even where its black line does not reach 0."
    )
    return Figure("word-pairs", PAIRS_TITLE, f"{caption} {pair_note(study)}", chart, table)
