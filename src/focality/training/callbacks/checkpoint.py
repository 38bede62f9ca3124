"""The callback that saves a run after each epoch, and takes it up again from there."""

import lightning
import pandas as pd

from focality.models.whole_weights import learnt_by
from focality.runs.about import About
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from focality.runs.recovery import Recovery
from focality.training.callbacks.guards import diverged
from focality.training.callbacks.probe import callbacks_of
from focality.training.checkpoint_space import lasting_epochs


class Checkpointer(lightning.Callback):
    """It comes before the probe, so that a kill in a probe loses no training."""

    def __init__(self, folder: RunFolder, about: About, samples: pd.DataFrame, recovery: Recovery) -> None:
        self._folder, self._about, self._samples, self._recovery = folder, about, samples, recovery
        self._schedule = about.schedule(samples)

    def on_fit_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        """The counters follow from the epoch, so they stay right if devices or accumulation change on resuming."""
        moment, loop = self._schedule.epoch_end(self._recovery.done), trainer.fit_loop
        loop.epoch_progress.increment_by(self._recovery.done)
        loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step.increment_by(moment.step)
        loop.epoch_loop.on_load_checkpoint({"_batches_that_stepped": moment.step})  # the step that loggers are given
        if not (checkpoint := self._recovery.checkpoint):
            return
        [optimizer] = trainer.optimizers
        optimizer.load_state_dict(optimizer.state_dict() | {"state": checkpoint.optimizer.get("state", {})})
        if checkpoint.precision:
            trainer.precision_plugin.load_state_dict(checkpoint.precision)
        for callback in callbacks_of(trainer):
            if state := checkpoint.callbacks.get(callback.state_key):
                callback.load_state_dict(state)
        self._recovery.checkpoint = None  # it can be as large as the model

    def on_train_epoch_end(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        epoch, adapter = trainer.current_epoch + 1, learnt_by(pl_module.model)
        if not all(weight.isfinite().all() for weight in adapter.weights.values()):
            raise diverged(epoch)
        if not trainer.is_global_zero:
            return
        moment = self._schedule.epoch_end(epoch)
        has_lora, ends_stage = self._about.tuning == "lora", moment in self._schedule.stage_ends
        checkpoint = Checkpoint(
            adapter,
            self._about,
            moment,
            self._samples,
            optimizer=trainer.optimizers[0].state_dict() if has_lora or not ends_stage else {},  # a stage starts anew
            precision=trainer.precision_plugin.state_dict(),
            callbacks={each.state_key: state for each in callbacks_of(trainer) if (state := each.state_dict())},
        )
        checkpoint.write(self._folder.checkpoint(epoch))
        if not has_lora:
            self._delete_before(epoch)
        elif ends_stage:
            checkpoint.write_adapter(self._folder.adapter(moment.stage))

    def _delete_before(self, epoch: int) -> None:
        for earlier in set(self._folder.checkpoint_epochs()) - lasting_epochs(self._about):
            if earlier < epoch:
                self._folder.checkpoint(earlier).unlink()
