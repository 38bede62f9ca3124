"""The Callback that measures accuracy, answer effects and focality as a model trains."""

from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import lightning
import torch
from torch import nn

from focality.runs.schedule import Moment
from focality.training.callbacks.position import Position
from focality.training.log_keys import accuracy_key, effects_key, focality_key, untrained_key
from focality.training.scalars import Scalars
from focality.training.tracker import Tracker


class InteractionProbe(Tracker, lightning.Callback):
    """Probes `prompts` before training and after every epoch, and logs to the trainer's loggers.

    `Tracker` explains its arguments. Of several models in the LightningModule it takes the one that learns.
    Without an `output_dir`, its `tables` are saved in the trainer's checkpoints.
    After each measurement it calls `on_measurement(trainer, moment, tables)` on every callback that has that method.
    """

    def _set_up(self) -> None:
        self._position, self._is_fitting = Position(), True
        self._inside_epoch: dict[int, int] = {}  # the batches before each step that was measured in this epoch
        self._number_among_alike = id(self)  # Lightning wants distinct keys before `setup` can count them

    @property
    def state_key(self) -> str:
        """A checkpoint's tables go only to a callback that measures the same thing."""
        return self._generate_state_key(job=self._job_digest, number=self._number_among_alike)

    def state_dict(self) -> dict[str, Any]:
        return {
            "position": asdict(self._position),
            "inside_epoch": dict(self._inside_epoch),
        } | self._record.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self._is_fitting:  # `trainer.test(ckpt_path="best")` must not take back the later epochs' tables
            return
        self._position, self._inside_epoch = Position(**state_dict["position"]), state_dict["inside_epoch"]
        self._record.load_state_dict(state_dict)

    def setup(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule, stage: str) -> None:
        self._is_fitting = stage == "fit"
        probes = [callback for callback in callbacks_of(trainer) if isinstance(callback, InteractionProbe)]
        self._number_among_alike = [probe for probe in probes if probe._job_digest == self._job_digest].index(self)

    def teardown(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule, stage: str) -> None:
        self._measurer = None  # another fit may bring another model
        self._record.end()

    def on_exception(self, *_: Any) -> None:
        self._record.end()

    def on_save_checkpoint(
        self, trainer: lightning.Trainer, pl_module: lightning.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._record.note_saved(self._model_in(trainer), trainer.global_step)

    def on_train_end(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        """Another `fit` may go on from here without a checkpoint."""
        self._record.note_saved(self._model_in(trainer), trainer.global_step)

    def on_train_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        self._position.start(trainer)
        self._begin(self._model_in(trainer), trainer.global_step, trainer.num_devices, trainer.num_nodes)
        self._measure_once(trainer)

    def on_train_batch_end(
        self, trainer: lightning.Trainer, pl_module: lightning.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        position, has_stepped = self._position, self._position.step != trainer.global_step
        position.after_batch(trainer, batch_idx)
        if not position.batches:
            for step, batches in self._inside_epoch.items():
                self._record.correct_epoch(step, position.epochs - 1 + batches / position.length)
            self._inside_epoch = {}
        elif has_stepped and self.every_n_steps and position.step % self.every_n_steps == 0:
            self._measure_once(trainer)
        intervals = [getattr(monitor, "_every_n_train_steps", 0) for monitor in self._monitors(trainer)]
        if has_stepped and any(interval and position.step % interval == 0 for interval in intervals):
            self._measure_once(trainer)

    def on_validation_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        """Monitors also read a key after each validation, which comes before the end of the epoch."""
        if self._is_fitting and not trainer.sanity_checking and self._monitors(trainer):
            self._measure_once(trainer)

    def on_train_epoch_end(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        self._measure_once(trainer)

    def _measure_once(self, trainer: lightning.Trainer) -> None:
        position = self._position
        moment = self._record.moment(position.epoch, position.step)
        if not self._record.has(moment):
            if position.batches:
                self._inside_epoch[position.step] = position.batches
            self.measure(trainer, moment)

    def _monitors(self, trainer: lightning.Trainer) -> list[lightning.Callback]:
        """The callbacks that watch one of these keys. They must never be given the value of earlier weights."""
        return [
            each for each in callbacks_of(trainer) if str(getattr(each, "monitor", "")).startswith(self._key_starts)
        ]

    @cached_property
    def _key_starts(self) -> tuple[str, ...]:
        answered, probed = ({problem.task for problem in part} for part in (self.job.answered, self.job.probed))
        bands = [*(effects_key(task, "") for task in answered), *(focality_key(task, "") for task in probed)]
        return *map(accuracy_key, answered), *map(untrained_key, answered), *bands

    def measure(self, trainer: lightning.Trainer, moment: Moment) -> None:
        """Measure the model as it is now, and record it as that of this moment. Every process must call it."""
        tables = self._measure(self._model_in(trainer), moment, partial(self._log, trainer, moment))
        for callback in callbacks_of(trainer):
            if hasattr(callback, "on_measurement"):
                callback.on_measurement(trainer, moment, tables)

    def _model_in(self, trainer: lightning.Trainer) -> nn.Module:
        return trainer.lightning_module if self._model is None else self._model

    def _log(self, trainer: lightning.Trainer, moment: Moment, metrics: Scalars) -> None:
        """`self.log` would be refused in some of these hooks, and would average the measurements of an epoch."""
        tensors = {key: torch.tensor(value, dtype=torch.float64) for key, value in metrics.items()}
        trainer.callback_metrics.update(tensors)  # for EarlyStopping and ModelCheckpoint
        for logger in trainer.loggers if trainer.is_global_zero else ():
            logger.log_metrics(self._row(moment, metrics), moment.step)
            logger.save()


def callbacks_of(trainer: lightning.Trainer) -> list[lightning.Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]
