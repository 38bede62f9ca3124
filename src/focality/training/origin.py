"""What a run starts from: its base model and any starting adapter. A run knows both by their content."""

from pathlib import Path
from typing import Any

from focality.errors import InputError, blaming
from focality.measure.cache import Cache
from focality.measure.measurer import Measurer
from focality.measure.spot_check import SpotCheck
from focality.models.adapters import Adapter
from focality.models.loading import ModelSource
from focality.models.location import ModelLocation
from focality.models.team import Team
from focality.runs.about import About
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from focality.runs.recovery import Recovery
from focality.runs.schedule import Moment
from focality.training.settings import LoraSettings, ModelSettings

WAY_OUT = "model.name=FOLDER"


def read_start_from(lora: LoraSettings, source: ModelSource) -> Checkpoint | None:
    """For a new run. The settings are the run's record, so they must be true of its adapter."""
    if not lora.start_from:
        return None
    origin = Checkpoint.read(Path(lora.start_from))
    if not (origin.about and origin.about.model_files):  # otherwise the base model's files decide, not its name
        origin.adapter.require_base(source.name)
    config = origin.adapter.config
    stored = {"rank": config.get("r"), "alpha": config.get("lora_alpha"), "dropout": config.get("lora_dropout")}
    wrong = [f"lora.{name}={value}" for name, value in stored.items() if getattr(lora, name) != value]
    if lora.targets and sorted(lora.targets) != sorted(config.get("target_modules") or ()):
        wrong.append("lora.targets=null")
    if wrong:
        raise InputError(f"The adapter in lora.start_from has other settings. Add {' '.join(wrong)}.")
    return origin


def start_of(folder: RunFolder, about: About, recovery: Recovery) -> Checkpoint | None:
    """For a run that is resumed before its first epoch's checkpoint: its own copy, or else the original."""
    if not about.start_from:
        return None
    if folder.checkpoint(0).exists() and folder.checkpoint(0) not in recovery.aside:
        return Checkpoint.read(folder.checkpoint(0))
    origin = Checkpoint.read(Path(about.start_from))
    about.require_start_adapter(origin.adapter.fingerprint)
    return origin


def locate_base(about: About, named: ModelSettings | None) -> ModelLocation:
    """For a resumed run: where the user says that its base model is now, or else where it was."""
    if named:
        return ModelLocation.find(named.name, named.revision)
    with blaming(f"Cannot find the run's base model (if it has moved, add {WAY_OUT})", InputError):
        return ModelLocation.find(about.model, about.revision)


def require_same_numbers(
    model: Any, source: ModelSource, folder: RunFolder, about: About, moments: list[Moment]
) -> None:
    """For a run that has no checksums: measure a little of one of these epochs again, the latest that can be."""
    current = Adapter.of(model)
    for moment in reversed(moments):
        if not (stored := folder.tables(moment)):
            continue
        if moment == moments[-1] and (moment.epoch == 0 or folder.checkpoint(int(moment.epoch)).exists()):
            adapter = current
        elif moment.epoch == 0 and not about.start_from:
            adapter = current.zeroed()
        elif saved := Checkpoint.read_if_whole(folder.checkpoint(int(moment.epoch))):
            adapter = saved.adapter
        else:
            continue
        adapter.load_into(model)
        check = SpotCheck(about, stored)
        results = Measurer(source.config, source.tokenizer).measure(model, check.job, "", Cache(), Team(), "Checking")
        current.load_into(model)
        started = f" with the adapter {about.start_from}" if about.start_from and not moment.epoch else ""
        check.require_agreement(results, source.name + started, WAY_OUT)
        return
    if moments[-1].epoch and source.name != about.model:
        raise InputError(f"The run has no checksums and no tables to show that {source.name} is its base model.")
