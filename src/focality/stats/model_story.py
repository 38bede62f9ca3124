"""How targets differ from the first, or what one model does, in a few sentences."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from focality.stats.curves import ALL, Curves
from focality.stats.sentences import Change, Sentence, counted


def model_story(model: Curves) -> list[Sentence]:
    sentences = []
    for row in model.accuracy[model.accuracy["subset"] == ALL].itertuples():
        text = f"It is {row.value:.1%} ({row.low:.1%} to {row.high:.1%})."
        if row.baseline > 0:
            text += f" Giving each template's most common answer would get {row.baseline:.1%}."
        sentences.append(Sentence(f"Accuracy on task {row.task}", text))
    for row in model.onset.itertuples():
        if np.isnan(row.value):
            text = f"No layer is named for the onset of the joint effect. {_peak(model, row.task)}"
        else:
            text = f"The joint effect sets in at layer {row.value:.0f} ({row.low:.0f} to {row.high:.0f})."
        sentences.append(Sentence(f"Layers, on task {row.task}", text))
    return sentences


def _peak(model: Curves, task: str) -> str:
    joint = model.effects_by_layer.query("task == @task and group == 'joint'")
    top = joint.loc[joint["value"].idxmax()]
    return f"It is highest at layer {top['layer']}, at {Change(top['value'], top['low'], top['high']).signed()}."


def comparison_story(differences: pd.DataFrame, others: int) -> list[Sentence]:
    """For so many `others` beside the first. It names only those that differ most, since names can be long."""
    sentences = []
    for task, changes in changes_by_task(differences, "accuracy").items():
        sentences.append(Sentence(f"Accuracy on task {task}", _against_the_first(changes, others)))
    for task, changes in changes_by_task(differences, "joint effect", "late").items():
        topic = f"The joint effect in the late layers, on task {task}"
        sentences.append(Sentence(topic, _against_the_first(changes, others)))
    return sentences


def changes_by_task(differences: pd.DataFrame, measure: str, band: str = "") -> dict[str, dict[str, Change]]:
    """By task and target, the difference from the first target."""
    found: dict[str, dict[str, Change]] = {}
    for row in differences[(differences["measure"] == measure) & (differences["band"] == band)].itertuples():
        found.setdefault(row.task, {})[row.target] = Change(row.value, row.low, row.high, measure == "accuracy")
    return found


def _against_the_first(changes: Mapping[str, Change], others: int) -> str:
    def size_of(target: str) -> float:
        return abs(changes[target].value)

    told = []
    for sign, word in (1, "higher"), (-1, "lower"):
        if clear := [target for target, change in changes.items() if change.sign == sign]:
            most = max(clear, key=size_of)
            told.append(f"It is {word} for {most} than for the first target, by {changes[most].size()}.")
            if len(clear) > 1:
                told.append(f"It is also {word} for {counted(len(clear) - 1, 'other')}.")
    largest = changes[max(changes, key=size_of)]
    text = " ".join(told) or f"No target clearly differs from the first: the largest estimate is {largest.signed()}."
    if len(changes) < others:
        return (
            f"Only {len(changes)} of the {others} others can be compared with the first, and this is of those. {text}"
        )
    return text
