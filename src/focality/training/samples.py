"""From settings to a run's held-out prompts and training samples."""

from typing import TYPE_CHECKING

import pandas as pd
from pydantic import ValidationError

from focality.errors import blaming
from focality.runs.about import About
from focality.runs.frames import concat, labelled
from focality.runs.tables import INHERITED, samples_table
from focality.tasks.problem import Problem
from focality.tasks.sampling import Sampler, Selection, passed_over_notices, select
from focality.tasks.task_files import load_task
from focality.terminal import say
from focality.training.settings import Settings

if TYPE_CHECKING:
    from focality.runs.checkpoint import Checkpoint

_OF_THE_TASK = {"train_operands", "held_out_operands", "columns"}  # settings that replace the file's own


def selections_of(settings: Settings) -> tuple[Selection, ...]:
    selections = []
    for name, task in settings.tasks.items():
        probed = settings.probe.tasks is None or name in settings.probe.tasks
        with blaming(f"tasks.{name}", ValidationError):
            selections.append(
                Selection(
                    task=load_task(task.file, name, **task.model_dump(include=_OF_THE_TASK)),
                    held_out=task.held_out,
                    probe_prompts=task.probe_prompts if probed else 0,
                    probe_templates=None if task.probe_templates is None else tuple(task.probe_templates),
                )
            )
    return tuple(selections)


def draw_samples(settings: Settings, selections: tuple[Selection, ...]) -> pd.DataFrame:
    """A stage takes the first part of each task's one list, so a later stage revisits the same samples."""
    formats = settings.format.by_task(selections, settings.data)
    answered, probed = select(selections, formats=formats)
    for problem in probed:
        problem.require_probeable()
    for notice in passed_over_notices(answered, probed):
        say(notice)
    shots = [shot for format in formats.values() for shot in format.shots]
    sampler = Sampler(answered, settings.seed, settings.data, shots)
    stages = settings.curriculum.stages
    tasks = [s.task for s in selections if any(s.task.name in stage.mix for stage in stages)]
    drawn = {task.name: sampler(task, settings.tasks[task.name].samples) for task in tasks}
    return samples_table(
        {
            stage.name: [
                problem
                for task, share in stage.mix.items()
                for problem in drawn[task][: max(1, round(share * len(drawn[task])))]
            ]
            for stage in stages
        }
    )


def inherit(samples: pd.DataFrame, start: "Checkpoint | None") -> pd.DataFrame:
    """With those that the starting adapter was trained on."""
    if start is None:
        return samples
    return concat([labelled(start.samples.drop_duplicates("prompt"), stage=INHERITED), samples])


def as_trained(samples: pd.DataFrame, about: About) -> list[Problem]:
    """Rows of a run's samples, each in its task's format. A table task has each answer as it was written."""
    tasks, formats = {selection.task.name: selection.task for selection in about.selections}, about.formats()
    written = {(name, problem.text): problem.answer for name, task in tasks.items() for problem in task.table()}
    return [
        Problem(
            prompt, written.get((task, prompt), answer), space=tasks[task].space_before_answer, format=formats[task]
        )
        for task, prompt, answer in zip(samples["task"], samples["prompt"], samples["answer"].tolist(), strict=True)
    ]
