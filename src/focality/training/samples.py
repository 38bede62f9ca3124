"""From settings to a run's held-out prompts and training samples."""

from typing import TYPE_CHECKING

import pandas as pd
from pydantic import ValidationError

from focality.errors import blaming
from focality.runs.frames import concat, labelled
from focality.runs.tables import samples_table
from focality.tasks.sampling import Sampler, Selection, select
from focality.tasks.task import load_task
from focality.training.settings import Settings

if TYPE_CHECKING:
    from focality.runs.checkpoint import Checkpoint

INHERITED = "(start)"  # the stage of the samples that a starting adapter was trained on


def selections_of(settings: Settings) -> tuple[Selection, ...]:
    selections = []
    for name, task in settings.tasks.items():
        probed = settings.probe.tasks is None or name in settings.probe.tasks
        with blaming(f"tasks.{name}", ValidationError):
            selections.append(
                Selection(
                    task=load_task(task.file, name),
                    held_out=task.held_out,
                    probe_prompts=task.probe_prompts if probed else 0,
                    probe_templates=None if task.probe_templates is None else tuple(task.probe_templates),
                )
            )
    return tuple(selections)


def draw_samples(settings: Settings, selections: tuple[Selection, ...]) -> pd.DataFrame:
    """A stage takes the first part of each task's one list, so a later stage revisits the same samples."""
    sampler = Sampler(select(selections)[0], settings.seed, **settings.data.model_dump())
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
