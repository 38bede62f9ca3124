"""The LightningModule: a model, with LoRA or without, trained on the answers of its batches."""

from collections import deque
from dataclasses import replace
from typing import Any, Literal

import lightning
import torch
from torch import Tensor, nn
from torch._dynamo.exc import TorchDynamoException

from focality.errors import one_line
from focality.models.check import CheckedModel
from focality.models.compiling import objection
from focality.models.forward_pass import ForwardPass
from focality.models.kernels import SummedCrossEntropy, product_dtype
from focality.models.route import Route
from focality.models.tree_pass import TreePass
from focality.terminal import console
from focality.training.curriculum import Batch, Curriculum
from focality.training.log_keys import LOSS

LOSS_WINDOW = 10  # the logged loss is the mean of an epoch's last so many steps


class LoraModule(lightning.LightningModule):
    """AdamW without weight decay or warm-up. Each stage starts it afresh and decays it linearly to 0.

    Batches carry their place in the stage, so there is no scheduler whose state a resumed run could
    get wrong. It trains the weights of `model` that ask for gradients. Only LoRA's dropout is on, whatever its mode.
    `compile` is by default on for a GPU. Compiled code is used only if its first gradient agrees.
    """

    def __init__(
        self,
        model: nn.Module,
        learning_rate: float = 8e-4,
        max_grad_norm: float = 1.0,
        *,
        activation_checkpointing: bool = False,
        compile: bool | Literal["auto"] = "auto",
    ) -> None:
        super().__init__()
        self.model, self.learning_rate, self.max_grad_norm = model, learning_rate, max_grad_norm
        self._recompute, self._compile = activation_checkpointing, compile
        self._is_compiled = False
        self.route: Route | None = None  # what the check of the model found, from the first step on

    def on_fit_start(self) -> None:
        self._forward: ForwardPass | None = None
        self._losses: deque[Tensor] = deque(maxlen=LOSS_WINDOW * self.trainer.accumulate_grad_batches)

    def on_train_epoch_start(self) -> None:
        self._losses.clear()

    def training_step(self, batch: Batch) -> Tensor:
        [optimizer] = self.trainer.optimizers
        if batch.progress == 0:
            optimizer.state.clear()
        for group in optimizer.param_groups:
            group["lr"] = self.learning_rate * (1 - batch.progress)
        self._forward = self._forward or self._checked_pass(batch)
        loss = self._step_loss(self._forward, batch)
        self._losses.append(loss.detach())
        self.log(LOSS, torch.stack(list(self._losses)).mean(), sync_dist=True, batch_size=batch.samples)
        return loss

    def _step_loss(self, forward: ForwardPass, batch: Batch) -> Tensor:
        """Each new size of pack is compiled when it comes, and that can fail long after the first step."""
        try:
            return _loss(forward, batch)
        except TorchDynamoException as error:
            if self._is_compiled and self.route:
                console.print(f"Training goes on without compiling, which has failed ({one_line(error):.120}).")
                self._forward, self.route = self._eager, self.route._replace(compiled=False)
                return _loss(self._eager, batch)
            raise

    def _checked_pass(self, batch: Batch) -> ForwardPass:
        """Made in the first step, since only there is the trainer's precision in force."""
        checked, data = CheckedModel(self.model), self.trainer.datamodule  # type: ignore[attr-defined]
        route = checked.check(batch.work(data.rows if isinstance(data, Curriculum) else ()))
        forward = self._eager = checked.forward_pass(training=True)
        is_wanted = self.device.type == "cuda" if self._compile == "auto" else self._compile
        if is_wanted and isinstance(forward, TreePass) and not self._recompute:
            forward = self._compiled_if_right(checked, forward, batch)
        if self._recompute:
            forward.recompute_activations()
        self.route = route._replace(compiled=self._is_compiled)
        return forward

    def _compiled_if_right(self, checked: CheckedModel, eager: TreePass, batch: Batch) -> TreePass:
        dtype = product_dtype(self.device, eager.dtype)
        compiled = checked.forward_pass(training=True, compiled=True)
        assert isinstance(compiled, TreePass)
        scaled = replace(batch, weight=1.0)  # a process may have no samples of its own, and float16 loses small values
        if checked.inner.dtype != dtype:
            reason: str | None = f"it would keep a copy of the weights in {dtype}"
        else:
            reason = objection(eager, compiled, lambda forward: _loss(forward, scaled), self._weights)
        if reason:
            if self.trainer.is_global_zero:
                console.print(f"Training is not compiled, since {reason}.")
            return eager
        self._is_compiled = True
        for weight in self._weights:
            weight.grad = torch.zeros_like(weight)
        return compiled

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        """A new gradient would be a CUDA graph's own output, which the next piece of a batch writes over."""
        optimizer.zero_grad(set_to_none=not self._is_compiled)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Under float16's scaler a fused optimizer unscales the gradients itself, too late for clipping.
        fused = getattr(self.trainer.precision_plugin, "scaler", None) is None
        self._weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        return torch.optim.AdamW(self._weights, self.learning_rate, weight_decay=0.0, fused=fused)

    def configure_gradient_clipping(self, optimizer: Any, *_: Any, **__: Any) -> None:
        nn.utils.clip_grad_norm_(self._weights, self.max_grad_norm)


def _loss(forward: ForwardPass, batch: Batch) -> Tensor:
    logits = forward.logits(forward.hidden(batch.rows, batch.places))
    return SummedCrossEntropy.apply(logits.float(), forward.tensor(batch.labels)) * batch.weight
