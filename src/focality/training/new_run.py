"""From checked settings to a new run."""

import secrets
from contextlib import nullcontext
from pathlib import Path

import pandas as pd

from focality.measure.description import describe_model
from focality.models.adapters import require_targets
from focality.models.loading import ModelSource
from focality.models.location import ModelLocation
from focality.runs.folder import RunFolder
from focality.runs.recovery import Recovery
from focality.tasks.sampling import Selection
from focality.terminal import is_first_process
from focality.training import origin
from focality.training.fit import Fit
from focality.training.samples import inherit
from focality.training.settings import Settings
from focality.training.trainer import pick_precision


def fit_new(settings: Settings, folder: RunFolder, selections: tuple[Selection, ...], samples: pd.DataFrame) -> None:
    source = ModelSource(ModelLocation.find(settings.model.name, settings.model.revision))
    require_targets(source.skeleton, settings.lora.targets or [])
    settings = _resolved(settings, source)
    start = origin.read_start_from(settings.lora, source)
    about = describe_model(
        source,
        settings.probe.method,
        start_adapter=start.adapter.fingerprint if start else None,
        selections=selections,
        stages=settings.curriculum.spans(),
        settings=settings.model_dump(),
        wandb_id=secrets.token_hex(6),
    )
    samples = inherit(samples, start)
    recovery = Recovery(unmeasured=[about.schedule(samples).epoch_end(0)])
    fit = Fit(settings, folder, source, about, samples, recovery, start)
    with folder.locked() if is_first_process() else nullcontext():
        if is_first_process():
            folder.require_vacant(samples)
        fit.run(fit.load_model(trained_on=start.about if start else None))


def _resolved(settings: Settings, source: ModelSource) -> Settings:
    """As they are stored: with the precision that `auto` comes to, and with an absolute `lora.start_from`."""
    fields = settings.model_dump()
    fields["trainer"]["precision"] = pick_precision(settings.trainer, source.config)
    if settings.lora.start_from:
        fields["lora"]["start_from"] = str(Path(settings.lora.start_from).expanduser().resolve())
    return Settings.model_validate(fields)
