"""Running a curriculum, from its start or from its last checkpoint."""

import secrets
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import lightning
import pandas as pd
import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy

from focality.errors import InputError
from focality.models.adapters import Adapter, with_lora
from focality.models.families import require_length
from focality.models.hardware import pick_accelerator
from focality.models.loading import ModelSource
from focality.models.team import PATIENCE
from focality.runs.about import About, library_versions
from focality.runs.checkpoint import Checkpoint
from focality.runs.describing import describe_model
from focality.runs.folder import RunFolder
from focality.tasks.sampling import Selection
from focality.terminal import console
from focality.training.announcing import announce
from focality.training.curriculum import Curriculum, Stage
from focality.training.module import LoraModule
from focality.training.monitor import StepMonitor
from focality.training.preparing import inherit, spans_of
from focality.training.recorder import Recorder
from focality.training.settings import Settings, TrainerSettings
from focality.training.tracking import Tracker


def start(settings: Settings, folder: RunFolder, selections: tuple[Selection, ...], samples: pd.DataFrame) -> None:
    source = ModelSource(settings.model.name, settings.model.revision)
    resolved = settings.model_dump()
    resolved["trainer"]["precision"] = _precision(settings.trainer, source.config)
    if settings.lora.start_from:
        resolved["lora"]["start_from"] = str(Path(settings.lora.start_from).expanduser().resolve())
    settings = Settings.model_validate(resolved)
    if origin := _origin(settings, source):
        samples = inherit(samples, origin.samples)
    about = describe_model(
        source,
        settings.probe.method,
        selections=selections,
        stages=spans_of(settings),
        settings=resolved,
        wandb_id=secrets.token_hex(6),
    )
    _fit(settings, folder, source, about, samples, new=True)


def resume(settings: Settings, folder: RunFolder) -> None:
    about = folder.about()
    source = ModelSource(about.model, about.revision)
    _precision(settings.trainer, source.config)  # refuses a device that cannot keep the stored precision
    _fit(settings, folder, source, about, folder.samples(), new=False)


def _fit(
    settings: Settings, folder: RunFolder, source: ModelSource, about: About, samples: pd.DataFrame, *, new: bool
) -> None:
    last = Checkpoint.read(path) if not new and (path := folder.last_checkpoint()) else None
    stages = []
    for stage in settings.curriculum.stages:
        rows = samples[samples["stage"] == stage.name]
        stages.append(Stage(stage.name, list(rows["prompt"]), rows["answer"].tolist(), stage.epochs, stage.batch_size))
    curriculum = Curriculum(stages, source.tokenizer, settings.seed, done=int(last.moment.epoch) if last else 0)
    require_length(source.config, max(len(p) + len(a) for stage in curriculum.examples for p, a in stage))
    tracker = Tracker()
    options = {"every_n_steps": settings.probe.every_n_steps, "arithmetic": settings.probe.arithmetic}
    recorder = Recorder(folder, about, samples, curriculum, tracker, tokenizer=source.tokenizer, **options)
    trainer = _trainer(
        settings.trainer, curriculum.ends[-1] - curriculum.done, [StepMonitor(curriculum, tracker), recorder]
    )
    with ExitStack() as stack:
        if trainer.is_global_zero:
            announce(settings, folder, source, curriculum, recorder)
            stack.enter_context(folder.writing(new=new))
            if not new and folder.last_checkpoint() != path:
                raise InputError(f"Another process has just written the run {folder.path}.")
        origin = last or _origin(settings, source)
        module = LoraModule(
            _model(settings, source, origin.adapter if origin else None),
            **settings.optimizer.model_dump(),
            activation_checkpointing=settings.trainer.activation_checkpointing,
            compile=settings.trainer.compile,
            optimizer_state=last.optimizer if last else None,
        )
        if last and last.precision:
            trainer.precision_plugin.load_state_dict(last.precision)
        if trainer.is_global_zero:
            if not new:
                note = {
                    "epoch": curriculum.done,
                    "trainer": settings.trainer.model_dump(),
                    "versions": library_versions(),
                }
                about = about.model_copy(update={"resumes": (*about.resumes, note)})
            folder.describe(about, samples)
            folder.rewind(curriculum.steps_through(curriculum.done))
            run: dict[str, Any] = settings.wandb.model_dump() | {
                "id": about.wandb_id,
                "name": folder.path.resolve().name,
                "group": settings.curriculum.name,
            }
            stack.enter_context(tracker.open(folder.path, config=about.settings, **run))
        try:
            trainer.fit(module, curriculum)
        except SystemExit:  # how Ctrl-C and SIGTERM come out of Lightning
            if trainer.is_global_zero:
                console.print(f"Interrupted. To continue, run train.py with resume={folder.path}")
            raise
    if trainer.is_global_zero:
        console.print(f"Done. The report is {folder.report}")


def _origin(settings: Settings, source: ModelSource) -> Checkpoint | None:
    if not settings.lora.start_from:
        return None
    origin = Checkpoint.read(Path(settings.lora.start_from))
    origin.adapter.require_base(source.name)
    config, lora = origin.adapter.config, settings.lora
    stored = {"rank": config.get("r"), "alpha": config.get("lora_alpha"), "dropout": config.get("lora_dropout")}
    wrong = [f"lora.{name}={value}" for name, value in stored.items() if getattr(lora, name) != value]
    if lora.targets and sorted(lora.targets) != sorted(config.get("target_modules") or ()):
        wrong.append("lora.targets=null")
    if wrong:  # the settings are the run's record, so they must be true of its adapter
        raise InputError(f"The adapter in lora.start_from has other settings. Add {' '.join(wrong)}.")
    return origin


def _precision(settings: TrainerSettings, config: Any) -> str:
    """On a GPU, the 16-bit type that the weights are stored in, so that they need no cast."""
    on_cpu = pick_accelerator(settings.accelerator, settings.devices) == "cpu"
    if on_cpu and settings.precision == "16-mixed":
        raise InputError("trainer.precision=16-mixed needs a GPU. Use 32 or bf16-mixed.")
    if settings.precision != "auto" or on_cpu:
        return settings.precision.replace("auto", "32")
    bfloat16 = config.dtype != torch.float16 and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if bfloat16 else "16-mixed"


def _model(settings: Settings, source: ModelSource, adapter: Adapter | None) -> Any:
    model, lora = source.load(float32=settings.trainer.precision == "32"), settings.lora
    if adapter:
        return adapter.attach(model, source.revision)
    torch.manual_seed(settings.seed)
    return with_lora(model, lora.rank, lora.alpha, lora.dropout, lora.targets, source.revision)


def _trainer(settings: TrainerSettings, epochs: int, callbacks: list[lightning.Callback]) -> lightning.Trainer:
    several = settings.devices * settings.num_nodes > 1
    precision: Any = settings.precision
    return lightning.Trainer(
        accelerator=pick_accelerator(settings.accelerator, settings.devices),
        devices=settings.devices,
        num_nodes=settings.num_nodes,
        strategy=DDPStrategy(broadcast_buffers=False, timeout=PATIENCE) if several else "auto",
        plugins=[SLURMEnvironment(auto_requeue=False)] if SLURMEnvironment.detect() else None,
        precision=precision,
        accumulate_grad_batches=settings.accumulate_grad_batches,
        max_epochs=epochs,
        callbacks=callbacks,
        reload_dataloaders_every_n_epochs=1,
        use_distributed_sampler=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
