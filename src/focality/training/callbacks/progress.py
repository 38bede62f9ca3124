"""The callback that shows a run's progress on the terminal."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import lightning
import numpy as np
import pandas as pd

from focality.games.answer_effects import EFFECT_GROUPS
from focality.games.focality import BandSums, mean
from focality.runs.readings import Reading, readings
from focality.runs.schedule import Moment
from focality.runs.tables import Tables
from focality.stats.prompt_values import effect_values
from focality.tasks.mistakes import FEW_OPERATIONS
from focality.terminal import console, progress


class Progress(lightning.Callback):
    """A bar for each epoch's training, and a line for each measurement."""

    def __init__(self) -> None:
        self._bar = ExitStack()
        self._advance: Callable[[float], None]
        self._shown: set[Reading] = set()

    def on_train_epoch_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        label = f"Epoch {trainer.current_epoch + 1}: training" if trainer.is_global_zero else None
        self._advance = self._bar.enter_context(progress(label, trainer.num_training_batches))

    def on_train_batch_end(self, *_: Any) -> None:
        self._advance(1)

    def on_train_epoch_end(self, *_: Any) -> None:
        self._bar.close()

    def on_exception(self, *_: Any) -> None:
        self._bar.close()

    def on_measurement(self, trainer: lightning.Trainer, moment: Moment, tables: Tables) -> None:
        if trainer.is_global_zero:
            for reading in (reading for reading in readings(tables) if reading not in self._shown):
                console.print(f"Task {reading.task} {reading}.")
                self._shown.add(reading)
            by_task = tables.accuracy.groupby("task", observed=True)
            accuracy = ", ".join(f"{task} {share:.1%}" for task, share in by_task["correct"].mean().items())
            console.print(f"Epoch {moment.epoch:.4g} of {trainer.max_epochs} ({moment.stage}): accuracy {accuracy}")
            effects = {each.task: each.values for each in effect_values(tables)}
            for task, rows in by_task:
                if details := [*_joint(effects.get(task)), *_by_operation(rows), *_trained_facts(rows)]:
                    console.print(f"    {task}: {'; '.join(details)}")


def _joint(effects: np.ndarray | None) -> list[str]:
    if effects is None:
        return []
    late = mean(BandSums.of(effects).mean_of(["late"]), 0)
    return [f"late joint effect {late[EFFECT_GROUPS.index('joint')]:z.3f}"]


def _by_operation(rows: pd.DataFrame) -> list[str]:
    shares = rows.groupby("operation", observed=True)["correct"].mean()
    is_shown = 1 < len(shares) <= FEW_OPERATIONS
    return [", ".join(f"{operation} {share:.0%}" for operation, share in shares.items())] * is_shown


def _trained_facts(rows: pd.DataFrame) -> list[str]:
    is_trained = rows["fact_trained"].fillna(False).astype(bool)
    if is_trained.all():
        return ["all its facts are trained on in another wording"]
    others = rows["correct"][~is_trained]
    return [f"{others.mean():.0%} on the {len(others)} of {len(rows)} whose facts are never trained on"] * bool(
        is_trained.any()
    )
