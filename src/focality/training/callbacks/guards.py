"""The callbacks that stop a run: when its loss is not finite, and at once on SIGTERM."""

import signal
from typing import Any

import lightning

from focality.errors import InputError
from focality.training.callbacks.step_log import is_logging_step
from focality.training.log_keys import LOSS


def diverged(epoch: int) -> InputError:
    kept = f"The checkpoint of epoch {epoch - 1} is kept." if epoch > 1 else "No checkpoint was written."
    return InputError(
        f"The loss or its gradient is not finite in epoch {epoch}. {kept} "
        "Start a run with a lower optimizer.learning_rate, or with trainer.precision=32."
    )


class StopOnDivergence(lightning.Callback):
    def on_train_batch_end(
        self, trainer: lightning.Trainer, pl_module: lightning.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # Reading a loss makes the CPU wait for the GPU, so it is done only now and then.
        if (is_logging_step(trainer, batch_idx) or trainer.is_last_batch) and not trainer.callback_metrics[
            LOSS
        ].isfinite():
            raise diverged(trainer.current_epoch + 1)


class StopOnSigterm(lightning.Callback):
    """Lightning's own handler waits for the end of a probe, and talks to processes that may be mid-collective."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *_: Any) -> None:
        signal.signal(signal.SIGTERM, self._handler)
