"""The targets that have to be run: which weights they are, and whether their base model is still the right one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from focality.analysis.job_queue import JobQueue, Weights
from focality.analysis.lookups import Lookups, SavedAdapter
from focality.analysis.request import Request
from focality.errors import InputError, blaming
from focality.measure.spot_check import SpotCheck
from focality.models.location import ModelLocation
from focality.runs.about import About, NewerFormat
from focality.runs.folder import RunFolder
from focality.runs.history import History
from focality.runs.tables import Tables, samples_table
from focality.terminal import console

WAY_OUT = "--base-model FOLDER"


@dataclass(frozen=True)
class Target:
    name: str
    weights: list[Weights]  # one, except for a run
    samples: pd.DataFrame
    about: About | None = None  # of the run that it comes from


@dataclass(frozen=True)
class TargetOpener:
    request: Request
    lookups: Lookups

    def model_or_adapter(self, target: str, name: str) -> Target:
        """A checkpoint, an adapter's folder, or a model's id or folder."""
        path = Path(target).expanduser()
        if not (path.is_file() or path.suffix == ".ckpt" or (path / "adapter_config.json").is_file()):
            if path.is_dir() and not (path / "config.json").is_file():
                raise InputError(f"The folder {target} is not a run, a PEFT adapter or a model.")
            return Target(name, [Weights(name, ModelLocation.find(target))], samples_table({}))
        saved = self.lookups.adapter(path)
        base = self._base(target, saved.base, saved.revision, saved.about, saved, partial(_stored_beside, saved))
        return Target(name, [Weights(name, base, saved, saved.moment)], saved.samples, saved.about)

    def run(self, run: History, folder: RunFolder) -> Target:
        """The run before training, after each stage, and where it has got to."""
        about, schedule = run.about, run.about.schedule(run.samples)
        start = self._start_adapter(folder, about)
        before = schedule.epoch_end(0)
        stored = partial(folder.tables, before)
        unknown_start = start is not None and not (about.start_adapter or start.path == folder.checkpoint(0))
        base = self._base(str(folder.path), about.model, about.revision, about, start, stored, unknown_start)
        weights = [Weights(f"{run.name}, epoch 0", base, start, before)]
        latest = max(folder.checkpoint_epochs(), default=0)
        ends = [end for end in schedule.stage_ends if end.epoch <= latest or folder.adapter(end.stage).exists()]
        for moment in sorted({*ends, schedule.epoch_end(latest)} - {before}, key=lambda moment: moment.step):
            exported = [folder.adapter(moment.stage)] if moment in ends else []
            if saved := self._first_whole([folder.checkpoint(int(moment.epoch)), *exported], about, moment.epoch):
                weights.append(Weights(f"{run.name}, epoch {moment.epoch}", base, saved, moment))
            else:
                console.print(f"{run.name} has no whole checkpoint of epoch {moment.epoch}, which is left out.")
        return Target(run.name, weights, run.samples, about)

    def _start_adapter(self, folder: RunFolder, about: About) -> SavedAdapter | None:
        if not about.start_from:
            return None
        if own := self._first_whole([folder.checkpoint(0)], about, 0):
            return own
        original = self.lookups.adapter(Path(about.start_from))
        about.require_start_adapter(original.fingerprint)
        return original

    def _first_whole(self, paths: list[Path], about: About, epoch: float) -> SavedAdapter | None:
        for path in paths:
            try:
                saved = self.lookups.adapter(path)
            except NewerFormat:
                raise
            except InputError:
                continue
            about.require_own(saved.about, saved.moment.epoch, epoch, path)
            return saved
        return None

    def _base(
        self,
        target: str,
        name: str,
        revision: str | None,
        about: About | None,
        adapter: SavedAdapter | None,
        stored: Callable[[], Tables | None],
        unknown_adapter: bool = False,
    ) -> ModelLocation:
        """The recorded base model, or else the one that the user names. Either must be what the run was trained on.

        `stored` gives tables that this adapter gave on the right base, for a run that recorded no checksums.
        """

        def checked(base: ModelLocation) -> ModelLocation:
            if about and about.model_files and not about.is_at_commit(base):
                if base.revision:
                    self.lookups.source(base).load()  # only to download its files
                about.require_base(base, self.lookups.files(base), WAY_OUT)
            if about and (unknown_adapter or not about.knows_by_content(base)) and (tables := stored()):
                self._spot_check(Weights(target, base, adapter), SpotCheck(about, tables))
            return base

        instead = self.request.base_model
        locate = ModelLocation.find if instead else ModelLocation.recorded
        try:
            with blaming(f"Cannot load the base model of {target} (if it has moved, use --base-model)", InputError):
                recorded = locate(name, revision)
            return checked(recorded)
        except InputError:
            if not instead:
                raise
        return checked(ModelLocation.find(instead))

    def _spot_check(self, weights: Weights, check: SpotCheck) -> None:
        queue = JobQueue(self.lookups, self.request.accelerator)
        results = queue.add(weights, check.job)
        queue.work(announce=False)
        adapter = f" with the adapter {weights.adapter.path}" if weights.adapter else ""
        check.require_agreement(results, weights.base.name + adapter, WAY_OUT)


def _stored_beside(saved: SavedAdapter) -> Tables | None:
    """The tables of a checkpoint or a stage's adapter that is still in its run folder."""
    folder = RunFolder(saved.path.resolve().parent.parent)
    is_its_run = saved.about and folder.exists() and folder.about().wandb_id == saved.about.wandb_id
    return folder.tables(saved.moment) if is_its_run else None
