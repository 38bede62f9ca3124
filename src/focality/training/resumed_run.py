"""From a run folder to the same run, going on."""

from contextlib import nullcontext

from focality.errors import InputError
from focality.models.loading import ModelSource
from focality.runs.about import About, library_versions
from focality.runs.folder import RunFolder
from focality.runs.recovery import Recovery, inspect, recover_samples
from focality.terminal import console, is_first_process
from focality.training import origin
from focality.training.fit import Fit
from focality.training.samples import draw_samples, inherit
from focality.training.settings import ModelSettings, Settings
from focality.training.trainer import pick_precision


def fit_resumed(settings: Settings, folder: RunFolder, about: About, moved_base: ModelSettings | None) -> None:
    seen = folder.checkpoint_epochs(), folder.measured_steps()
    samples = recover_samples(folder)
    if samples is None:  # the run was killed before it wrote them
        samples = inherit(draw_samples(settings, about.selections), origin.start_of(folder, about, Recovery()))
    schedule = about.schedule(samples)
    recovery = inspect(folder, about, schedule)
    for notice in recovery.notices if is_first_process() else ():
        console.print(notice)
    if recovery.done == schedule.epochs and not recovery.has_repairs and not folder.unfinished.exists():
        console.print(f"The run {folder.path} is already finished.")
        return

    source = ModelSource(origin.locate_base(about, moved_base))
    pick_precision(settings.trainer, source.config)  # refuses a device that cannot keep the stored precision
    note = {"epoch": recovery.done, "trainer": settings.trainer.model_dump(), "versions": library_versions()}
    start = None if recovery.done else origin.start_of(folder, about, recovery)
    fit = Fit(
        settings, folder, source, about.model_copy(update={"resumes": (*about.resumes, note)}), samples, recovery, start
    )
    with folder.locked() if is_first_process() else nullcontext():
        if is_first_process() and seen != (folder.checkpoint_epochs(), folder.measured_steps()):
            raise InputError(f"Another process has just written the run {folder.path}.")
        model = fit.load_model(trained_on=about)
        if not about.knows_by_content(source.location) or (start and not about.start_adapter):
            moments = [schedule.epoch_end(epoch) for epoch in range(recovery.done + 1)]
            origin.require_same_numbers(model, source, folder, about, moments)
        fit.run(model)
