"""The top of the page: what was done, and the accuracy that came of it."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd

from focality.report.labels import shortened
from focality.runs.about import StageSpan
from focality.stats.changes import shared_spans
from focality.stats.curves import Curves
from focality.stats.model_story import changes_by_task
from focality.stats.seed_means import mean_accuracy
from focality.stats.seeds import with_seeds_joined
from focality.stats.sentences import counted

_UNKNOWN = "The training data is not known, and may include these prompts."
_TUNINGS = {
    "lora": "fine-tunes {} with LoRA",
    "full": "fine-tunes all the weights of {}",
    "scratch": "starts from random weights, in the architecture of {}, and trains",
}


class Opening(NamedTuple):
    heading: str
    done: str  # a few sentences


def model_name(target: Curves) -> str:
    """A hub id, or a folder's own name."""
    path = PurePath(target.about.model)
    return path.name if path.is_absolute() else target.about.model


def run_opening(name: str, seeds: Sequence[Curves]) -> Opening:
    run, stages, tuning = seeds[0], seeds[0].about.stages, seeds[0].about.tuning
    if not stages:
        return _timeline_opening(run)
    who = f"Each of {len(seeds)} runs that differ only in seed" if len(seeds) > 1 else f"The run “{name}”"
    model = model_name(run)
    curriculum = "; then ".join(map(_stage_text, stages))
    shape = ", ".join(f"{key}={value}" for key, value in (run.about.shape or {}).items())
    trains = _TUNINGS[tuning].format(f"{model} ({shape})" if shape else model)
    done = f"{who} {trains} {curriculum}."
    if run.about.start_from:
        done += f" It starts from the adapter {PurePath(run.about.start_from).name}."
    if run.last_moment.epoch < stages[-1].end:
        done += f" It is shown up to {run.name_of(run.last_moment.epoch)}."
    done += f" {_counts(run)} {_what_is_trained_on(run)}"
    how = "trained from scratch" if tuning == "scratch" else "fine-tuned"
    order = ", then ".join(stage.name for stage in stages)
    return Opening(f"{model}, {how} in {'stages' if len(stages) > 1 else 'stage'} {order}", done)


def _timeline_opening(timeline: Curves) -> Opening:
    first, last = (timeline.name_of(epoch) for epoch in timeline.epochs[[0, -1]])
    count = len(timeline.measured)
    if timeline.about.axis == "position":
        heading, done = f"{count} targets, in the given order", f"The first is {first}, and the last is {last}."
    else:
        heading = f"{model_name(timeline)}, from {first} to {last}"
        done = f"The timeline “{timeline.name}” has {counted(count, 'measurement')}."
    return Opening(heading, f"{done} {_counts(timeline)} {_UNKNOWN}")


def models_opening(compared: Sequence[Curves]) -> Opening:
    """For `Comparison.compared`."""
    first, models = compared[0], list(dict.fromkeys(map(model_name, compared)))
    unknown = sum(not target.about.is_from_train for target in compared)
    if len(compared) == 1:
        is_named_after_it = first.name in (models[0], PurePath(models[0]).name)
        heading = first.name if is_named_after_it else f"{first.name}, of {models[0]}"
        when = "as it is" if unknown else f"at {first.name_of(first.last_moment.epoch)} of its run"
        training = _UNKNOWN if unknown else _what_is_trained_on(first)
        return Opening(heading, f"It is measured {when}. {_counts(first)} {training}")
    done = f"They come from {', '.join(models)}, and are set side by side on the same prompts. {_counts(first)}"
    if any(target.last_moment.step for target in compared):
        done += " A run or a timeline is shown at its end."
    if unknown < len(compared):
        done += " Prompts that a run trains on are left out."
    if unknown == len(compared):
        done += f" {_UNKNOWN}"
    elif unknown:
        done += f" The training data of {unknown} of them is not known."
    return Opening(f"{len(compared)} targets compared", done)


def _stage_text(stage: StageSpan) -> str:
    tasks = [task if share == 1 else f"{task} ({share:.0%} of its samples)" for task, share in stage.mix.items()]
    noun = "tasks" if len(tasks) > 1 else "task"
    return f"on {noun} {' and '.join(tasks)} for {counted(stage.end - stage.start, 'epoch')}"


def _counts(target: Curves) -> str:
    answered = sum(len(answers) for answers in target.answers.values())
    probed = sum(len(task.prompts) for task in target.probed.values())
    if answered and probed:
        return f"Accuracy is measured on {counted(answered, 'prompt')}, and focality on {probed:,}."
    return f"{'Accuracy' if answered else 'Focality'} is measured on {counted(answered or probed, 'prompt')}."


def _what_is_trained_on(run: Curves) -> str:
    facts = sum(int(answers["fact_trained"].sum()) for answers in run.answers.values())
    text = "None of them is trained on" + (f", but the facts of {facts:,} are, in other wordings." if facts else ".")
    return f"{text} Its starting adapter may have seen them." if run.has_an_unknown_start else text


def stage_accuracy(seeds: Sequence[Curves]) -> pd.DataFrame | None:
    """A row for each task: before training and after each stage, or at a timeline's two ends. Seeds are averaged."""
    run = seeds[0]
    epochs = sorted({run.last_moment.epoch, *(epoch for span in shared_spans(seeds) for epoch in span)})
    means = mean_accuracy(seeds).set_index(["task", "epoch"])["value"].to_dict()
    rows = [[task, _example(run, task), *(f"{means[task, epoch]:.1%}" for epoch in epochs)] for task in run.answers]
    columns = ["Accuracy on task", "For example", *(_when(run, epoch) for epoch in epochs)]
    return pd.DataFrame(rows, columns=columns) if rows else None


def _when(run: Curves, epoch: float) -> str:
    if run.about.axis == "position":
        return "Last target" if epoch == run.last_moment.epoch else "First target"
    if run.about.stages and epoch == 0:
        return "Before"
    ended = [stage.name for stage in run.about.stages if stage.end == epoch]
    return f"After {ended[0]}" if ended else f"At {run.name_of(epoch)}"


def target_accuracy(compared: Sequence[Curves], differences: pd.DataFrame) -> pd.DataFrame | None:
    """A row for each target or set of seeds, with its difference from the first."""
    sides, columns = with_seeds_joined(compared), {}
    by_task = changes_by_task(differences, "accuracy")
    for task in compared[0].answers:
        means = [np.mean([seed.answers[task]["correct"].mean() for seed in seeds]) for seeds in sides.values()]
        columns[f"Accuracy on task {task}"] = [f"{mean:.1%}" for mean in means]
        if changes := by_task.get(task):
            unbroken = {name: change.signed().replace(" ", "\N{NO-BREAK SPACE}") for name, change in changes.items()}
            columns[f"Minus the first, on {task}"] = [unbroken.get(name, "–") for name in sides]
    return pd.DataFrame({"Target": list(sides)} | columns) if columns else None


def task_examples(target: Curves) -> list[str]:
    return [f"A prompt of task {task} is “{_example(target, task)}”." for task in {**target.answers, **target.probed}]


def _example(target: Curves, task: str) -> str:
    prompts = target.answers[task] if task in target.answers else target.probed[task].prompts
    return shortened(prompts.index[0], 120)
