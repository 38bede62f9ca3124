"""From checked settings to a new run."""

import secrets
from contextlib import nullcontext

import pandas as pd

from focality.errors import InputError
from focality.measure.cache import Cache
from focality.measure.description import describe_source
from focality.measure.model_facts import ModelFacts, SavedAdapter
from focality.measure.provenance import Provenance, run_around
from focality.models.adapters import Adapter, require_targets
from focality.models.loading import ModelSource
from focality.models.location import ModelLocation, locate_adapter
from focality.probe.method import chosen_tap
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from focality.runs.recovery import Recovery
from focality.tasks.sampling import Selection
from focality.terminal import is_first_process
from focality.training.fit import MODEL_OPTION, Fit
from focality.training.samples import inherit
from focality.training.settings import LoraSettings, Settings
from focality.training.trainer import pick_precision


def fit_new(settings: Settings, folder: RunFolder, selections: tuple[Selection, ...], samples: pd.DataFrame) -> None:
    facts = ModelFacts(Cache())
    saved = facts.adapter(locate_adapter(settings.lora.start_from)) if settings.lora.start_from else None
    base = ModelLocation.find(settings.model.name, settings.model.revision).with_shape(settings.scratch_shape)
    source = ModelSource(base.with_tokenizer(settings.model.tokenizer or (saved.tokenizer if saved else None)))
    require_targets(source.skeleton, settings.lora.targets or [])
    settings = _resolved(settings, source, saved)
    start = _read_start_from(saved, settings.lora, source, facts) if saved else None
    about = describe_source(
        source,
        settings.probe.method,
        start_adapter=start.adapter.fingerprint if start else None,
        shape=settings.scratch_shape,
        prompt_format=settings.format,
        effects=settings.measured_effects,
        selections=selections,
        stages=settings.curriculum.spans(),
        settings=settings.model_dump(),
        wandb_id=secrets.token_hex(6),
    )
    samples = inherit(samples, start)
    recovery = Recovery(unmeasured=[about.schedule(samples).epoch_end(0)])
    fit = Fit(settings, folder, facts, source, about, samples, recovery, start.adapter if start else None)
    with folder.locked() if is_first_process() else nullcontext():
        if is_first_process():
            folder.require_vacant(samples)
        fit.run()


def _read_start_from(saved: SavedAdapter, lora: LoraSettings, source: ModelSource, facts: ModelFacts) -> Checkpoint:
    """The adapter must be for this base model. The settings are the run's record, so they must be true of it too."""
    start, run = Checkpoint.read(saved.path), run_around(saved)
    if not isinstance(start.adapter, Adapter):
        raise InputError(
            f"{saved.path} holds a whole model, and lora.start_from takes an adapter. Open it with "
            "focality.load_model, save both parts with save_pretrained, and give that folder as model.name."
        )
    if start.about:
        Provenance(facts, "cpu", MODEL_OPTION).require_base(start.about, source.location, run)
    if not (start.about and (start.about.model_files or run)):  # only the name is left to go by
        start.adapter.require_base(source.name)
    config = start.adapter.config
    stored = {"rank": config.get("r"), "alpha": config.get("lora_alpha"), "dropout": config.get("lora_dropout")}
    wrong = [f"lora.{name}={value}" for name, value in stored.items() if getattr(lora, name) != value]
    if lora.targets and sorted(lora.targets) != sorted(config.get("target_modules") or ()):
        wrong.append("lora.targets=null")
    if wrong:
        raise InputError(f"The adapter in lora.start_from has other settings. Add {' '.join(wrong)}.")
    return start


def _resolved(settings: Settings, source: ModelSource, start: SavedAdapter | None) -> Settings:
    """As they are stored: with what `auto` comes to, and with an absolute `lora.start_from`."""
    fields = settings.model_dump()
    fields["trainer"]["precision"] = pick_precision(settings.trainer, source.config)
    fields["probe"]["tap"] = chosen_tap(settings.probe.tap, source.parts.taps)
    fields["lora"]["start_from"] = str(start.path) if start else None
    return Settings.model_validate(fields)
