"""The callbacks of a run: one fills the run folder and W&B, one watches the steps."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import lightning
import pandas as pd
import torch

from focality.errors import InputError
from focality.models.adapters import Adapter
from focality.report.curves import Curves
from focality.report.page import Report
from focality.report.run_figures import tracked_figures
from focality.runs.about import About
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder, load_run
from focality.runs.tables import Moment, Tables, trained_facts
from focality.tasks.sampling import select
from focality.terminal import console, progress
from focality.training.callback import InteractionProbe
from focality.training.curriculum import Batch, Curriculum
from focality.training.keys import STAGE, TRAINING, accuracy_key
from focality.training.tracking import Tracker

STEPS_PER_LOG = 10


def diverged(epoch: int) -> InputError:
    kept = f"The checkpoint of epoch {epoch - 1} is kept." if epoch > 1 else "No checkpoint was written."
    return InputError(
        f"The loss or its gradient is not finite in epoch {epoch}. {kept} "
        "Start a run with a lower optimizer.learning_rate, or with trainer.precision=32."
    )


class Recorder(InteractionProbe):
    """After an epoch it writes the checkpoint first, so that a kill in the probe loses no training."""

    def __init__(
        self,
        folder: RunFolder,
        about: About,
        samples: pd.DataFrame,
        curriculum: Curriculum,
        tracker: Tracker,
        **options: Any,
    ) -> None:
        answered, probed = select(about.selections, set(samples["prompt"]))
        facts = trained_facts(samples)
        super().__init__(probed, answered=answered, trained_facts=facts, **vars(about.method), **options)
        self._folder, self._about, self._samples = folder, about, samples
        self._curriculum, self._tracker = curriculum, tracker

    def moment(self, trainer: lightning.Trainer, into_epoch: float) -> Moment:
        curriculum = self._curriculum
        epoch = curriculum.done + trainer.current_epoch + into_epoch
        stage = curriculum.stages[curriculum.stage_index(math.ceil(epoch))]
        return Moment(stage.name, epoch, curriculum.steps_through(curriculum.done) + trainer.global_step)

    def on_fit_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        """Finish what a killed run left undone. This is called even if there is nothing left to train."""
        self._last = moment = self.moment(trainer, 0)
        if moment.epoch:
            self._save(trainer, moment)
        if not trainer.strategy.broadcast(self._folder.measurement(moment.step).exists()):
            self._last = None
            self.measure(trainer, moment)

    def on_train_epoch_end(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        self._save(trainer, self.moment(trainer, 1))
        super().on_train_epoch_end(trainer, pl_module)

    def _save(self, trainer: lightning.Trainer, moment: Moment) -> None:
        epoch, adapter = int(moment.epoch), Adapter.of(trainer.lightning_module.model)
        if not all(weight.isfinite().all() for weight in adapter.weights.values()):
            raise diverged(epoch)
        if not trainer.is_global_zero:
            return
        states = trainer.optimizers[0].state_dict(), trainer.precision_plugin.state_dict()
        checkpoint = Checkpoint(adapter, self._about, moment, self._samples, *states)
        if not (path := self._folder.checkpoint(epoch)).exists():
            checkpoint.write(path)
        if epoch in self._curriculum.ends and not (path := self._folder.adapter(moment.stage)).exists():
            checkpoint.write_adapter(path)

    def record(
        self, trainer: lightning.Trainer, moment: Moment, tables: Tables, scalars: dict[str, float]
    ) -> None:
        tables.write(self._folder.measurement(moment.step))
        stage = self._curriculum.stage_index(math.ceil(moment.epoch)) + 1
        self._tracker.log(scalars | {"epoch": moment.epoch, STAGE: stage})
        curves = Curves(load_run(self._folder.path))
        self._tracker.log({"epoch": moment.epoch}, tracked_figures(curves))
        Report([curves]).write(self._folder.report)
        tasks = tables.accuracy["task"].unique()
        accuracy = ", ".join(f"{task} {scalars[accuracy_key(task)]:.1%}" for task in tasks)
        console.print(
            f"Epoch {moment.epoch:.4g} of {self._curriculum.ends[-1]} ({moment.stage}): accuracy {accuracy}"
        )


class StepMonitor(lightning.Callback):
    """Shows progress, logs the loss, learning rate and throughput, and stops if the loss is not finite."""

    def __init__(self, curriculum: Curriculum, tracker: Tracker) -> None:
        self._curriculum, self._tracker, self._bar = curriculum, tracker, ExitStack()
        self._advance: Callable[[int], None]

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
