"""How far training has come, in epochs."""

import math
from dataclasses import dataclass

import lightning


@dataclass
class Position:
    """It counts for itself, since Lightning's `current_epoch` also counts an epoch that was stopped early."""

    epochs: int = 0  # that are over
    batches: int = 0  # of the epoch in progress
    length: float = math.inf  # an epoch's batches; for a loader without a length, those of the epoch before
    step: int = 0

    @property
    def epoch(self) -> float:
        """NaN inside an epoch whose length is not known yet."""
        if not self.batches:
            return self.epochs
        return self.epochs + self.batches / self.length if self.batches < self.length < math.inf else math.nan

    def start(self, trainer: lightning.Trainer) -> None:
        """A position that a checkpoint restored, or that this trainer left, is kept.

        Any other is read from the trainer. Resumed after 3 batches of its second epoch, that has started 2 epochs, so 1
        is over.
        """
        self._note_length(trainer)
        if self.step == trainer.global_step:
            return
        loop = trainer.fit_loop
        progress = loop.epoch_loop.batch_progress
        inside = trainer.global_step and loop.restarting and not progress.is_last_batch
        self.batches = progress.current.ready if inside else 0
        self.epochs = loop.epoch_progress.state_dict()["current"]["started"] - (self.batches > 0)
        self.step = trainer.global_step

    def after_batch(self, trainer: lightning.Trainer, batch_idx: int) -> None:
        self._note_length(trainer)
        if (
            batch_idx >= trainer.num_training_batches
        ):  # resumed with `max_steps`, Lightning adds one to a finished epoch
            return
        if batch_idx < self.batches:  # the epoch before was cut short, and is not continued
            self.epochs += 1
        self.batches, self.step = batch_idx + 1, trainer.global_step
        if trainer.is_last_batch or self.batches >= trainer.num_training_batches:
            self.epochs, self.batches, self.length = self.epochs + 1, 0, self.batches

    def _note_length(self, trainer: lightning.Trainer) -> None:
        if math.isfinite(trainer.num_training_batches):
            self.length = trainer.num_training_batches
