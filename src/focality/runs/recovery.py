"""Finding out where a run can go on, and what is damaged. Nothing is changed until `Recovery.apply`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from focality.errors import InputError
from focality.models.adapters import checksum_of
from focality.runs.about import About, NewerFormat
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from focality.runs.schedule import Moment, Schedule


@dataclass
class Recovery:
    """With the defaults, that of a new run."""

    done: int = 0  # epochs that are not trained again
    checkpoint: Checkpoint | None = None  # of that epoch
    unmeasured: list[Moment] = field(default_factory=list)  # epochs to measure from their checkpoints
    unexported: list[Moment] = field(default_factory=list)  # stage ends whose adapter is to be written
    aside: list[Path] = field(default_factory=list)  # what is damaged, or from training that will be repeated
    rewrites_description: bool = False  # run.json or samples.parquet
    notices: list[str] = field(default_factory=list)

    @property
    def has_repairs(self) -> bool:
        return bool(self.unmeasured or self.unexported or self.aside or self.rewrites_description)

    def apply(self, folder: RunFolder, about: About, samples: pd.DataFrame) -> Path | None:
        """Leave the folder as it was after epoch `done`. Gives the place of what was set aside."""
        aside = folder.set_aside(self.aside) if self.aside else None
        folder.write_about(about)  # first, since everything else can be made from it
        if not folder.samples_file.exists():
            folder.write_samples(samples)
        for moment in self.unexported:
            Checkpoint.read(folder.checkpoint(int(moment.epoch))).write_adapter(folder.adapter(moment.stage))
        return aside


def recover_about(folder: RunFolder) -> About:
    """From run.json, or else from the copy in a checkpoint or a stage's adapter."""
    try:
        return folder.about()
    except NewerFormat:
        raise
    except InputError:
        for checkpoint in _whole_checkpoints(folder):
            if checkpoint.about:
                return checkpoint.about
        raise


def recover_samples(folder: RunFolder) -> pd.DataFrame | None:
    """From samples.parquet, or else from the copy in a checkpoint."""
    try:
        return folder.samples()
    except InputError:
        return next((found.samples for found in _whole_checkpoints(folder)), None)


def inspect(folder: RunFolder, about: About, schedule: Schedule) -> Recovery:
    whole = [epoch for epoch in folder.checkpoint_epochs() if _is_usable(folder, about, epoch)]
    damaged = [epoch for epoch in folder.checkpoint_epochs() if epoch not in whole]
    recovery = Recovery(done=_epochs_done(folder, about, schedule, whole))
    if recovery.done and recovery.done in whole:
        recovery.checkpoint = Checkpoint.read(folder.checkpoint(recovery.done))
    recovery.notices += [f"{folder.checkpoint(epoch)} is damaged." for epoch in damaged]

    _check_description(recovery, folder)
    _check_measurements(recovery, folder, about, schedule, whole)
    if about.tuning == "lora":
        _check_adapters(recovery, folder, schedule, whole)
    # Damaged checkpoints are moved after the measurements. A kill in between then leaves no measured epoch
    # without its checkpoint file, which `_epochs_done` would refuse.
    recovery.aside += [folder.checkpoint(epoch) for epoch in damaged if epoch > recovery.done or not recovery.done]
    return recovery


def _epochs_done(folder: RunFolder, about: About, schedule: Schedule, whole: list[int]) -> int:
    """The latest epoch that has a whole checkpoint. The epochs after it are trained again.

    Say that epochs 0 to 5 were measured. If checkpoint 5 is missing, or 4 and 5 are damaged, the run goes back. If 4
    and 5 are both missing, or there are none at all, they were probably not copied, and the run is refused.
    """
    last = schedule.epochs
    if not folder.checkpoint(last).exists() and folder.tables(about, schedule.epoch_end(last).step):
        return last  # a finished run needs no checkpoint
    done, measured = max(whole, default=0), max(folder.measured_steps(), default=0)
    trained = [epoch for epoch in range(done + 1, last + 1) if schedule.epoch_end(epoch).step <= measured]
    missing = [epoch for epoch in trained if not folder.checkpoint(epoch).exists()]
    if about.tuning != "lora" and trained and max(folder.checkpoint_epochs(), default=0) >= trained[-1]:
        return done  # the latest is damaged, and the run itself has deleted those before it
    if len(missing) > 1 or (missing and not any(folder.checkpoint_epochs())):
        raise InputError(
            f"The run {folder.path} has measurements up to epoch {trained[-1]}, but {folder.checkpoint(missing[-1])} "
            "and the checkpoints before it are missing. Copy them back to resume it, or start a new run. "
            "Nothing was changed."
        )
    return done


def _check_description(recovery: Recovery, folder: RunFolder) -> None:
    for path, read in (folder.about_file, folder.about), (folder.samples_file, folder.samples):
        try:
            read()
        except InputError:
            recovery.notices.append(f"{path} is missing or damaged, and is written again.")
            recovery.aside += [path] if path.exists() else []
            recovery.rewrites_description = True


def _check_measurements(
    recovery: Recovery, folder: RunFolder, about: About, schedule: Schedule, whole: list[int]
) -> None:
    last_step, present = schedule.epoch_end(recovery.done).step, folder.measured_steps()
    _, probed = about.problems()
    has_weights = {*whole, *([] if about.keeps_its_start and recovery.done else [0])}
    for moment in schedule.moments(about.every_n_steps):
        if moment.step > last_step:
            continue
        if tables := folder.tables(about, moment.step):
            if recovery.done == schedule.epochs or tables.has_the_players_of(probed):
                continue
            # Format 1 found other words in a few prompts, and a run's epochs must all be of the same games.
            recovery.notices.append(f"Epoch {moment.epoch:.4g} was probed with other words as players.")
            recovery.aside.append(folder.measurement(moment.step))
            present.remove(moment.step)
        if moment.epoch not in has_weights:
            recovery.notices.append(
                f"Epoch {moment.epoch:.4g} has no whole tables and no checkpoint, so it stays a gap."
            )
            continue
        recovery.unmeasured.append(moment)
        if moment.step in present:
            recovery.notices.append(
                f"{folder.measurement(moment.step)} is damaged or from another run, and is measured again."
            )
            recovery.aside.append(folder.measurement(moment.step))
    recovery.aside += [folder.measurement(step) for step in reversed(present) if step > last_step]


def _check_adapters(recovery: Recovery, folder: RunFolder, schedule: Schedule, whole: list[int]) -> None:
    for end in schedule.stage_ends:
        path = folder.adapter(end.stage)
        if end.epoch in whole:
            exported, saved = Checkpoint.read_if_whole(path), Checkpoint.read(folder.checkpoint(int(end.epoch)))
            if exported and checksum_of(exported.adapter.weights) == checksum_of(saved.adapter.weights):
                continue
            recovery.notices.append(f"{path} is missing or differs from its checkpoint, and is written again.")
            recovery.unexported.append(end)
        elif end.epoch <= recovery.done:
            if not Checkpoint.read_if_whole(path):
                recovery.notices.append(f"{path} is missing or damaged, and there is no checkpoint to mend it from.")
            continue  # it is all that is left of that epoch
        recovery.aside += [path] if path.exists() else []


def _is_usable(folder: RunFolder, about: About, epoch: int) -> bool:
    path = folder.checkpoint(epoch)
    found = Checkpoint.read_if_whole(path)
    if found:
        about.require_own(found.about, found.moment.epoch, epoch, path)
    return found is not None


def _whole_checkpoints(folder: RunFolder) -> Iterator[Checkpoint]:
    """The latest first, and then the stages' adapters."""
    paths = [*map(folder.checkpoint, reversed(folder.checkpoint_epochs())), *folder.adapters()]
    return filter(None, map(Checkpoint.read_if_whole, paths))
