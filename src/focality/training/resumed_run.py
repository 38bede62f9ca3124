"""From a run folder to the same run, going on."""

from contextlib import nullcontext
from pathlib import Path

from focality.errors import InputError, blaming
from focality.measure.cache import Cache
from focality.measure.model_facts import ModelFacts
from focality.measure.provenance import Provenance
from focality.models.loading import ModelSource
from focality.models.location import ModelLocation
from focality.runs.about import About, library_versions
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from focality.runs.recovery import inspect, recover_samples
from focality.terminal import console, is_first_process
from focality.training.fit import MODEL_OPTION, Fit
from focality.training.samples import draw_samples, inherit
from focality.training.settings import ModelSettings, Settings
from focality.training.trainer import pick_precision


def fit_resumed(
    settings: Settings, folder: RunFolder, about: About, moved_base: ModelSettings | None, tokenizer: str | None
) -> None:
    seen = folder.checkpoint_epochs(), folder.measured_steps()
    samples = recover_samples(folder)
    if samples is None:  # the run was killed before it wrote them
        original = Checkpoint.read(Path(about.start_from)) if about.start_from else None
        samples = inherit(draw_samples(settings, about.selections), original)
    schedule = about.schedule(samples)
    recovery = inspect(folder, about, schedule)
    for notice in recovery.notices if is_first_process() else ():
        console.print(notice)
    if recovery.done == schedule.epochs and not recovery.has_repairs and not folder.unfinished.exists():
        console.print(f"The run {folder.path} is already finished.")
        return

    base = _locate_base(about, moved_base).with_shape(about.shape)
    with blaming("Cannot find the run's tokenizer (if it has moved, add model.tokenizer=FOLDER)", InputError):
        base = base.with_tokenizer(tokenizer or about.tokenizer)
    source, facts = ModelSource(base), ModelFacts(Cache())
    pick_precision(settings.trainer, source.config)  # refuses a device that cannot keep the stored precision
    provenance = Provenance(facts, "cpu", MODEL_OPTION)
    provenance.require_base(about, source.location, folder)
    saved = None if recovery.done else provenance.start(about, source.location, folder)
    start = Checkpoint.read(saved.path).adapter if saved else None

    note = {"epoch": recovery.done, "trainer": settings.trainer.model_dump(), "versions": library_versions()}
    about = about.model_copy(update={"resumes": (*about.resumes, note)})
    fit = Fit(settings, folder, facts, source, about, samples, recovery, start)
    with folder.locked() if is_first_process() else nullcontext():
        if is_first_process() and seen != (folder.checkpoint_epochs(), folder.measured_steps()):
            raise InputError(f"Another process has just written the run {folder.path}.")
        fit.run()


def _locate_base(about: About, moved: ModelSettings | None) -> ModelLocation:
    """Where the user says that the base model is now, or else where it was."""
    if moved:
        return ModelLocation.find(moved.name, moved.revision)
    with blaming("Cannot find the run's base model (if it has moved, add model.name=FOLDER)", InputError):
        return ModelLocation.find(about.model, about.revision)
