"""The LightningModule: a model with LoRA, trained on the answers of its batches."""

from collections import deque
from typing import Any

import lightning
import torch
from torch import Tensor, nn
from torch.nn import functional

from focality.models.check import CheckedModel
from focality.models.route import Route
from focality.models.tree_pass import TreePass
from focality.training.curriculum import Batch
from focality.training.log_keys import LOSS

LOSS_WINDOW = 10  # the logged loss is the mean of an epoch's last so many steps


class LoraModule(lightning.LightningModule):
    """AdamW without weight decay or warm-up. Each stage starts it afresh and decays it linearly to 0.

    Batches carry their place in the stage, so there is no scheduler whose state a resumed run could
    get wrong. `model` is a PEFT model; only its LoRA dropout is on in training, whatever its mode.
    """

    def __init__(
        self,
        model: nn.Module,
        learning_rate: float = 8e-4,
        max_grad_norm: float = 1.0,
        *,
        activation_checkpointing: bool = False,
        compile: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.learning_rate, self.max_grad_norm = model, learning_rate, max_grad_norm
        self._recompute, self._compile = activation_checkpointing, compile

    def on_fit_start(self) -> None:
        checked = CheckedModel(self.model)
        self.route: Route = checked.check(self.trainer.datamodule.work)  # type: ignore[attr-defined]
        self._forward = checked.forward_pass(training=True)
        if self._recompute:
            self._forward.recompute_activations()
        if self._compile and isinstance(self._forward, TreePass):
            self._forward.compile()
        self._losses: deque[Tensor] = deque(maxlen=LOSS_WINDOW * self.trainer.accumulate_grad_batches)

    def on_train_epoch_start(self) -> None:
        self._losses.clear()

    def training_step(self, batch: Batch) -> Tensor:
        [optimizer] = self.trainer.optimizers
        if batch.progress == 0:
            optimizer.state.clear()
        for group in optimizer.param_groups:
            group["lr"] = self.learning_rate * (1 - batch.progress)
        forward = self._forward
        logits = forward.logits(forward.hidden(batch.rows, batch.places))
        loss = functional.cross_entropy(logits.float(), forward.tensor(batch.labels), reduction="sum") * batch.weight
        self._losses.append(loss.detach())
        self.log(LOSS, torch.stack(list(self._losses)).mean(), sync_dist=True, batch_size=batch.samples)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Under float16's scaler a fused optimizer unscales the gradients itself, too late for clipping.
        fused = getattr(self.trainer.precision_plugin, "scaler", None) is None
        self._weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        return torch.optim.AdamW(self._weights, self.learning_rate, weight_decay=0.0, fused=fused)

    def configure_gradient_clipping(self, optimizer: Any, *_: Any, **__: Any) -> None:
        nn.utils.clip_grad_norm_(self._weights, self.max_grad_norm)
