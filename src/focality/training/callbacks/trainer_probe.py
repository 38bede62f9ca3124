"""The callback for transformers' Trainer and the trainers that are built on it, such as TRL's."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from focality.errors import InputError
from focality.runs.moment_list import trainer_moment
from focality.runs.schedule import Moment
from focality.team import Team
from focality.training.scalars import Scalars
from focality.training.tracker import Tracker
from focality.training.wandb_logger import active_wandb


class TrainerProbe(Tracker, TrainerCallback):
    """Probes `prompts` before training and after every epoch, and logs to the trainer's W&B run if it has one.

    `Tracker` explains its arguments.
    """

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: nn.Module, **_: Any
    ) -> None:
        launched = [os.environ.get(f"ACCELERATE_USE_{name}", "").lower() for name in ("FSDP", "DEEPSPEED")]
        if args.fsdp or args.deepspeed or "true" in launched:
            raise InputError(
                "TrainerProbe needs the whole model in each process, so it cannot follow FSDP or DeepSpeed."
            )
        if self.output_dir and self.output_dir.resolve() == Path(args.output_dir).resolve():
            raise InputError(
                f"The trainer's checkpoints go to {args.output_dir}, so give the probe a folder of its own, such as "
                f"{self.output_dir / 'focality'}."
            )
        self._measurer = None  # another trainer may bring another model
        self._begin(self._model or model, state.global_step, args.world_size)
        # A checkpoint can be saved before its step is measured.
        if trainer_moment(vars(state)).epoch % 1 == 0 or self._is_due(state) or state.global_step >= state.max_steps:
            self._measure_once(model, state)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: nn.Module, **_: Any
    ) -> None:
        if control.should_save:  # a kill may come between the checkpoint and `on_save`
            self.on_save(args, state, control, model)
        if self._is_due(state):
            self._measure_once(model, state)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: nn.Module, **_: Any
    ) -> None:
        """It is also called where training stops inside an epoch."""
        if control.should_save:
            self.on_save(args, state, control, model)
        self._measure_once(model, state)

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: nn.Module, **_: Any
    ) -> None:
        self._record.note_saved(self._model or model, state.global_step)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._record.end()

    def _is_due(self, state: TrainerState) -> bool:
        return bool(self.every_n_steps and state.global_step % self.every_n_steps == 0)

    def _measure_once(self, model: nn.Module, state: TrainerState) -> None:
        moment = trainer_moment(vars(state))
        if not self._record.has(moment):
            self._measure(self._model or model, moment, partial(self._log, moment))

    def _log(self, moment: Moment, metrics: Scalars) -> None:
        """The Trainer plots everything in its run against `train/global_step`."""
        if Team.everyone().rank == 0 and (logger := active_wandb()):
            logger.log_metrics(self._row(moment, metrics) | {"train/global_step": moment.step})
