"""What a run learnt and forgot, and which layers changed most, in a few sentences."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from focality.games.focality import BANDS, in_band
from focality.stats.changes import Span, shared_spans
from focality.stats.contrasts import contrast_by_prompt
from focality.stats.curves import Curves
from focality.stats.quantities import ACCURACY, Quantity, Unmeasured
from focality.stats.sentences import Change, Sentence

Part = tuple[Span, str]  # a span of training, and a task
_VERBS = {1: "rose", -1: "fell"}


def run_story(seeds: Sequence[Curves]) -> list[Sentence]:
    """For a run or a timeline, or for runs that differ only in seed."""
    run, spans = seeds[0], shared_spans(seeds)
    accuracy = {}
    for span, task in product(spans, run.answers):
        if change := _mean(_by_prompt(seeds, ACCURACY, task, span), is_accuracy=True):
            accuracy[span, task] = change
    sentences = []
    if accuracy:
        sentences.append(Sentence("Learnt", _accuracy_text(run, accuracy, 1)))
        sentences.append(Sentence("Forgotten", _accuracy_text(run, accuracy, -1)))
    for span, task in _most_telling(list(product(spans, {**run.effects, **run.probed})), accuracy):
        if told := list(_layer_texts(seeds, task, span)):
            sentences.append(Sentence(f"Layers, on task {task} {_when(run, span)}", " ".join(told)))
    return sentences


def band_name(band: str, layers: int) -> str:
    """
    >>> band_name("late", 30), band_name("late", 3)
    ('late layers, 21 to 30', 'late layer, 3')
    """
    own = np.flatnonzero(in_band(layers, band)) + 1
    if len(own) < 2:
        return f"{band} layer, {own[0]}" if len(own) else f"{band} layers, of which there are none"
    return f"{band} layers, {own[0]} to {own[-1]}"


def _when(run: Curves, span: Span) -> str:
    for stage in run.about.stages:
        if (stage.start, stage.end) == span:
            return f"in stage {stage.name}"
    if run.about.axis == "position":
        return "from the first target to the last"
    return f"from {run.name_of(span[0])} to {run.name_of(span[1])}"


def _accuracy_text(run: Curves, accuracy: Mapping[Part, Change], sign: int) -> str:
    verb = _VERBS[sign]
    told = [
        f"Accuracy on task {task} {verb} by {change.size()} {_when(run, span)}."
        for (span, task), change in accuracy.items()
        if change.sign == sign
    ]
    spans = dict.fromkeys(_when(run, span) for span, _ in accuracy)
    return " ".join(told) or f"No task's accuracy clearly {verb} {' or '.join(spans)}."


def _most_telling(parts: Sequence[Part], accuracy: Mapping[Part, Change]) -> list[Part]:
    """Those with the largest clear rise of accuracy and the largest clear fall, or else the first."""
    chosen = []
    for sign in _VERBS:
        if clear := [part for part in parts if part in accuracy and accuracy[part].sign == sign]:
            chosen.append(max(clear, key=lambda part: abs(accuracy[part].value)))
    return chosen or list(parts[:1])


def _layer_texts(seeds: Sequence[Curves], task: str, span: Span) -> Iterator[str]:
    run, subjects = seeds[0], []
    if task in run.effects:
        layers = len(run.effects[task].by_layer.value)
        subjects.append(("The joint effect", Quantity("joint", is_effect=True), layers))
    if task in run.probed:
        group = run.probed[task].types[-2]  # it has the most roles
        subjects.append((f"The R of {group}", Quantity(group), run.about.layers))
    for subject, quantity, layers in subjects:
        by_band = {band: _by_prompt(seeds, replace(quantity, bands=[band]), task, span) for band in BANDS}
        if predicate := _where_it_changed(by_band, layers):
            yield f"{subject} {predicate}."


def _where_it_changed(by_band: Mapping[str, Sequence[pd.Series]], layers: int) -> str:
    """`by_band` has each seed's change of each prompt."""
    changes = {band: change for band, values in by_band.items() if (change := _mean(values))}
    if not changes:
        return ""
    clear = [band for band in changes if changes[band].sign]
    best = max(clear or changes, key=lambda band: abs(changes[band].value))
    change = changes[best]
    if not clear:
        return f"did not clearly change in any band of layers: the largest estimate is {change.signed()}"
    verb = _VERBS[change.sign]
    where = f"in the {band_name(best, layers)}" if layers > 1 else "at the output"
    others = [by_band[band] for band in changes if band != best]
    if not others:
        return f"{verb} {where}, by {change.size()}"
    if all(_is_larger(by_band[best], change.sign, other) for other in others):
        return f"{verb} most {where}, by {change.size()}"
    return f"{verb} {where}, by {change.size()}, though not clearly more than it changed elsewhere"


def _is_larger(ours: Sequence[pd.Series], sign: int, theirs: Sequence[pd.Series]) -> bool:
    """Whether our change, which has this sign, is clearly larger than theirs in either direction."""
    for direction in 1, -1:
        lead = _mean([sign * own - direction * other for own, other in zip(ours, theirs, strict=True)])
        if lead is None or lead.sign <= 0:
            return False
    return True


def _by_prompt(seeds: Sequence[Curves], quantity: Quantity, task: str, span: Span) -> list[pd.Series]:
    try:
        return [quantity(run, task, span[1]) - quantity(run, task, span[0]) for run in seeds]
    except Unmeasured:
        return []


def _mean(by_seed: Sequence[pd.Series], is_accuracy: bool = False) -> Change | None:
    found = contrast_by_prompt(by_seed, of_accuracy=is_accuracy) if by_seed else None
    if found is None:
        return None
    value, low, high, _ = found.overall
    return Change(value.item(), low.item(), high.item(), is_accuracy)
