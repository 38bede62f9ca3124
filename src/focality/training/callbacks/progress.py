"""The callback that shows a run's progress on the terminal."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import lightning

from focality.runs.readings import Reading, readings
from focality.runs.schedule import Moment
from focality.runs.tables import Tables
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
            by_task = tables.accuracy.groupby("task", observed=True)["correct"].mean()
            accuracy = ", ".join(f"{task} {share:.1%}" for task, share in by_task.items())
            console.print(f"Epoch {moment.epoch:.4g} of {trainer.max_epochs} ({moment.stage}): accuracy {accuracy}")
