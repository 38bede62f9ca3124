"""The Lightning Trainer of a run, with its loggers and precision."""

from functools import partial
from typing import Any

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from lightning.pytorch.strategies import DDPStrategy

from focality.cluster import cluster_environment
from focality.errors import InputError
from focality.models.hardware import pick_accelerator
from focality.runs.about import About
from focality.runs.folder import RunFolder
from focality.team import PATIENCE
from focality.training.module import LOSS_WINDOW
from focality.training.settings import Settings, TrainerSettings
from focality.training.wandb_logger import wandb_logger

_LOGGERS: dict[str, Any] = {"csv": CSVLogger, "tensorboard": partial(TensorBoardLogger, default_hp_metric=False)}


def make_trainer(
    run: Settings, epochs: int, callbacks: list[lightning.Callback], loggers: list[Logger]
) -> lightning.Trainer:
    settings = run.trainer
    several = settings.devices * settings.num_nodes > 1
    # Text leaves some weights without a gradient, such as those for images, or an expert that no token went to.
    together = DDPStrategy(broadcast_buffers=False, timeout=PATIENCE, find_unused_parameters=run.tuning != "lora")
    precision: Any = settings.precision
    return lightning.Trainer(
        accelerator=pick_accelerator(settings.accelerator, settings.devices),
        devices=settings.devices,
        num_nodes=settings.num_nodes,
        strategy=together if several else "auto",
        plugins=cluster_environment(settings.devices, settings.num_nodes),
        precision=precision,
        accumulate_grad_batches=settings.accumulate_grad_batches,
        max_epochs=epochs,
        callbacks=callbacks,
        logger=loggers,
        log_every_n_steps=LOSS_WINDOW,
        reload_dataloaders_every_n_epochs=1,
        use_distributed_sampler=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def make_loggers(settings: Settings, folder: RunFolder, about: About) -> list[Logger]:
    """W&B's run goes on through resumes. The others begin a new `version_N` folder at each start."""
    names: dict[str, Any] = {
        "id": about.wandb_id,
        "name": folder.path.resolve().name,
        "group": settings.curriculum.name,
    }
    wandb = wandb_logger(folder.path, **settings.wandb.model_dump(), **names)
    others = [_LOGGERS[name](folder.path, name) for name in dict.fromkeys(settings.loggers)]
    return [wandb, *others] if wandb else others


def pick_precision(settings: TrainerSettings, config: Any) -> str:
    """On a GPU, the 16-bit type that the weights are stored in, so that they need no cast."""
    on_cpu = pick_accelerator(settings.accelerator, settings.devices) == "cpu"
    if on_cpu and settings.precision == "16-mixed":
        raise InputError("trainer.precision=16-mixed needs a GPU. Use 32 or bf16-mixed.")
    if settings.precision != "auto" or on_cpu:
        return settings.precision.replace("auto", "32")
    bfloat16 = config.dtype != torch.float16 and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if bfloat16 else "16-mixed"
