"""The callback that logs the learning rate and the throughput beside the module's loss."""

import time
from typing import Any

import lightning

from focality.runs.schedule import Schedule
from focality.training.curriculum import Batch
from focality.training.log_keys import LEARNING_RATE, LOSS, STAGE, THROUGHPUT


def is_logging_step(trainer: lightning.Trainer, batch_idx: int) -> bool:
    """Whether Lightning sends what has been logged to the loggers after this batch."""
    has_stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
    return has_stepped and trainer.global_step % trainer.log_every_n_steps == 0  # type: ignore[attr-defined]


class StepLog(lightning.Callback):
    """It logs every few steps, and at the end of each epoch, so that even a short one has a point."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._samples = self._seconds = self._started = 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        self._started = time.perf_counter()

    def on_train_batch_end(
        self,
        trainer: lightning.Trainer,
        pl_module: lightning.LightningModule,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
    ) -> None:
        self._samples += batch.samples / trainer.accumulate_grad_batches
        self._seconds += time.perf_counter() - self._started
        if is_logging_step(trainer, batch_idx):
            pl_module.log_dict(self._values(trainer, (batch_idx + 1) / trainer.num_training_batches), batch_size=1)

    def on_train_epoch_end(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        if self._samples:
            values = self._values(trainer, 1) | {LOSS: float(trainer.callback_metrics[LOSS])}
            pl_module.log_dict(values, batch_size=1, rank_zero_only=True)

    def _values(self, trainer: lightning.Trainer, into_epoch: float) -> dict[str, float]:
        epoch, throughput = trainer.current_epoch + into_epoch, self._samples / self._seconds
        self._samples = self._seconds = 0.0
        return {
            "epoch": float(epoch),
            STAGE: self._schedule.stage_index(epoch) + 1.0,
            LEARNING_RATE: trainer.optimizers[0].param_groups[0]["lr"],
            THROUGHPUT: throughput,
        }
