"""The callback that watches the training steps."""

import math
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import lightning
import torch

from focality.errors import InputError
from focality.terminal import progress
from focality.training.curriculum import Batch, Curriculum
from focality.training.keys import STAGE, TRAINING
from focality.training.tracking import Tracker

STEPS_PER_LOG = 10


def diverged(epoch: int) -> InputError:
    kept = f"The checkpoint of epoch {epoch - 1} is kept." if epoch > 1 else "No checkpoint was written."
    return InputError(
        f"The loss or its gradient is not finite in epoch {epoch}. {kept} "
        "Start a run with a lower optimizer.learning_rate, or with trainer.precision=32."
    )


class StepMonitor(lightning.Callback):
    """Shows progress, logs the loss, learning rate and throughput, and stops if the loss is not finite."""

    def __init__(self, curriculum: Curriculum, tracker: Tracker) -> None:
        self._curriculum, self._tracker, self._bar = curriculum, tracker, ExitStack()
        self._advance: Callable[[int], None]
        self._on_sigterm = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *_: Any) -> None:
        # Lightning's handler waits for the end of a probe, and talks to processes that may be mid-collective.
        signal.signal(signal.SIGTERM, self._on_sigterm)

    def on_train_epoch_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        self._epoch = self._curriculum.done + trainer.current_epoch + 1
        label = f"Epoch {self._epoch}: training" if trainer.is_global_zero else None
        self._advance = self._bar.enter_context(progress(label, int(trainer.num_training_batches)))
        self._losses: list[torch.Tensor] = []
        self._samples, self._seconds = 0.0, 0.0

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
        pieces = trainer.accumulate_grad_batches
        self._advance(1)
        self._losses.append(outputs["loss"])  # Lightning has divided it by `pieces`
        self._samples += batch.samples / pieces
        # Reading a loss makes the CPU wait for the GPU, so it is done only now and then.
        due = len(self._losses) == STEPS_PER_LOG * pieces or trainer.is_last_batch
        loss = float(trainer.strategy.reduce(torch.stack(self._losses).mean() * pieces)) if due else 0.0
        self._seconds += time.perf_counter() - self._started
        if not math.isfinite(loss):
            raise diverged(self._epoch)
        if due:
            epoch = self._epoch - 1 + (batch_idx + 1) / trainer.num_training_batches
            values = loss, trainer.optimizers[0].param_groups[0]["lr"], self._samples / self._seconds
            stage = self._curriculum.stage_index(self._epoch) + 1
            self._tracker.log({"epoch": epoch, STAGE: stage, **dict(zip(TRAINING, values, strict=True))})
            self._losses, self._samples, self._seconds = [], 0.0, 0.0

    def on_train_epoch_end(self, *_: Any) -> None:
        self._bar.close()

    def on_exception(self, *_: Any) -> None:
        self._bar.close()
