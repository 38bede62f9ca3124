"""The change of every layer between two epochs, for all prompts and for those forgotten and retained."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from focality.runs.schedule import count_text
from focality.stats.contrasts import contrast
from focality.stats.curves import ALL, Curves
from focality.stats.prompt_values import EFFECTS, FOCALITY, PromptValues, effect_values, focality_values
from focality.stats.tidy import joined, tidy

FORGOTTEN, RETAINED = "forgotten", "retained"
BEFORE, AFTER, CHANGE = "before", "after", "change"
Span = tuple[float, float]  # two epochs


def fates(curves: Curves, task: str, span: Span) -> pd.Series:
    """By prompt. One that was right at first is then forgotten or retained, and any other has no fate."""
    if task not in curves.answers:
        return pd.Series(dtype=object)
    before, after = (curves.measured[curves.moment_of(epoch)].answers[task]["correct"] for epoch in span)
    return after.reindex(before.index).map({0: FORGOTTEN, 1: RETAINED}).where(before == 1)


def stage_spans(curves: Curves) -> list[Span]:
    """Each stage from its start to its end, or to the latest epoch. Without stages, the first moment to the last."""
    epochs = {moment.epoch for moment in curves.measured}
    spans: list[Span] = [(stage.start, min(stage.end, curves.last_moment.epoch)) for stage in curves.about.stages]
    spans = spans or [(min(epochs), max(epochs))]
    return [(start, end) for start, end in spans if start < end and {start, end} <= epochs]


def shared_spans(seeds: Sequence[Curves]) -> list[Span]:
    return [span for span in stage_spans(seeds[0]) if all(span in stage_spans(run) for run in seeds)]


def span_name(curves: Curves, span: Span) -> str:
    """Such as "stage two, epochs 2 to 4" or "steps 0 to 143,000"."""
    if curves.about.axis == "position":
        return " to ".join(curves.name_of(curves.moment_of(epoch).epoch) for epoch in span)
    stages = [f"stage {stage.name}, " for stage in curves.about.stages if stage.start == span[0] < span[1] <= stage.end]
    return f"{''.join(stages)}{curves.about.axis}s {count_text(span[0])} to {count_text(span[1])}"


def changes(seeds: Sequence[Curves], spans: Sequence[Span]) -> pd.DataFrame:
    """For a run, or runs that differ only in seed. `when` is before, after or change, which is paired by prompt."""
    tables: list[pd.DataFrame] = []
    for span in spans:
        before, after = ([_values(run, epoch) for run in seeds] for epoch in span)
        for key in (key for key in before[0] if all(key in found for found in (*before, *after))):
            first, last = ([found[key] for found in side] for side in (before, after))
            labels = {"task": first[0].task, "start": span[0], "end": span[1], "measure": key[0]}
            tables += _of_task(first, last, [fates(run, first[0].task, span) for run in seeds], labels)
    return joined(tables)


def largest_changes(table: pd.DataFrame) -> pd.DataFrame:
    """From `changes`: for each task, span and subset, the row of the layer whose joint effect changed most."""
    if table.empty:
        return table
    keys = ["task", "start", "end", "subset"]
    is_joint = (table["measure"] == EFFECTS) & (table["group"] == "joint")
    joint = table[is_joint & (table["when"] == CHANGE) & table["value"].notna()]
    rows = joint.loc[joint["value"].abs().groupby([joint[key] for key in keys], sort=False).idxmax()]
    return rows[[*keys, "prompts", "layer", "value", "low", "high"]].rename(columns={"value": "change"})


def _values(curves: Curves, epoch: float) -> dict[tuple[str, str], PromptValues]:
    """By measure and task. They are read again, since a snapshot of every epoch's would fill the memory."""
    tables = curves.history.read(curves.moment_of(epoch))
    if tables is None:
        return {}
    measures = {EFFECTS: effect_values(tables), FOCALITY: focality_values(tables, curves.about.first_layer_is_blind)}
    return {(measure, each.task): each for measure, by_task in measures.items() for each in by_task}


def _of_task(
    first: Sequence[PromptValues], last: Sequence[PromptValues], of_seeds: Sequence[pd.Series], labels: dict[str, Any]
) -> Iterator[pd.DataFrame]:
    prompts = first[0].prompts
    for each in *first, *last:
        prompts = prompts[prompts.index.isin(each.prompts.index)]
    before, after = (
        np.stack([each.values[each.prompts.index.get_indexer(prompts.index)] for each in side])
        for side in (first, last)
    )
    fate = np.stack([each.reindex(prompts.index).to_numpy() for each in of_seeds])  # [seeds, prompts]
    subsets = {ALL: np.ones(fate.shape, bool)}
    if (fate == FORGOTTEN).any():
        subsets |= {name: fate == name for name in (FORGOTTEN, RETAINED)}
    axes = {"layer": range(1, before.shape[2] + 1), "group": first[0].groups}
    for subset, chosen in subsets.items():
        has_any = chosen.any(1)  # a seed may have forgotten nothing
        if not has_any.any():
            continue
        for when, values in (BEFORE, before), (AFTER, after), (CHANGE, after - before):
            own = np.where(chosen[..., None, None], values, np.nan)[has_any]
            found = contrast(own, None, prompts["template"].to_numpy()).overall
            is_signed = when == CHANGE or labels["measure"] == EFFECTS
            yield tidy(found, labels | {"subset": subset, "when": when, "seeds": len(own)}, signed=is_signed, **axes)
