"""The run folder that a callback writes for someone else's trainer."""

import secrets
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
from torch import nn

from focality.errors import InputError
from focality.models.adapters import checksum_of
from focality.models.parts import outer_model
from focality.models.route import Route
from focality.runs.about import About
from focality.runs.folder import RunFolder
from focality.runs.moment_list import MomentList
from focality.runs.schedule import Moment
from focality.runs.tables import Tables, samples_table
from focality.team import Team
from focality.terminal import console
from focality.training.live_report import LiveReport
from focality.training.records import Record, is_the_latest
from focality.training.wandb_logger import active_wandb

_SAMPLED = 64  # values of each weight, which are enough to tell two trainings apart


class OutputRecord(Record):
    """Only the first process touches the folder. What belongs to other training is set aside, and never deleted."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._lock = folder, ExitStack()
        self._list = MomentList(job="")

    def begin(self, model: nn.Module, step: int, job: str, describe: Callable[[], About]) -> None:
        def open_folder() -> MomentList | InputError:
            try:
                self._open(model, step, job, describe)
            except InputError as error:
                self._lock.close()
                return error  # the other processes would wait for the first for ever
            return self._list

        found = Team.everyone().from_first(open_folder)
        if isinstance(found, InputError):
            raise found
        self._list = found

    def _open(self, model: nn.Module, step: int, job: str, describe: Callable[[], About]) -> None:
        folder = self._folder
        self._lock.close()
        self._lock.enter_context(folder.locked())
        if folder.exists() and folder.about().is_from_train:
            raise InputError(f"{folder.path} holds a run of train.py. Set another output_dir.")
        if folder.exists() and step:
            self._about = folder.about()
            self._go_back_to(step, model, job)
        else:
            self._start_afresh(describe(), job)
        self.note_saved(model, step)
        self._report = LiveReport(folder, self._about)

    def _start_afresh(self, about: About, job: str) -> None:
        folder, samples = self._folder, samples_table({})
        if folder.exists():  # run.json goes last, so that a kill leaves a folder that is still known as ours
            files = folder.report, folder.routes_file, folder.samples_file, folder.moments_file, folder.about_file
            self._set_aside([folder.measurements, *files], "Training starts again, so the earlier run")
        folder.require_no_results(samples)
        self._about, self._list = about.model_copy(update={"wandb_id": secrets.token_hex(6)}), MomentList(job=job)
        folder.write_about(self._about)
        folder.write_samples(samples)
        self._list.write(folder.moments_file)

    def _go_back_to(self, step: int, model: nn.Module, job: str) -> None:
        folder = self._folder
        listed = MomentList.read(folder.moments_file)
        if listed.job != job:
            raise InputError(f"The run {folder.path} has other prompts or another method. Set another output_dir.")
        listed.measured = {name: moment for name, moment in listed.moments.items() if moment.step <= step}
        if listed.measured and listed.saved.get(step) != _sample_of_weights(model):
            found = "had other weights" if step in listed.saved else "saw no checkpoint saved"
            raise InputError(
                f"The run {folder.path} {found} at step {step}, so it follows other training than that which is being "
                "resumed. Set another output_dir."
            )
        listed.saved = {when: weights for when, weights in listed.saved.items() if when <= step}
        self._list = listed
        listed.write(folder.moments_file)
        later = [path for path in folder.measurements.glob("step_*") if path.name not in listed.measured]
        self._set_aside(later, f"Training goes on from step {step}, so what was measured later")

    def _set_aside(self, paths: list[Path], what: str) -> None:
        if present := [path for path in paths if path.exists()]:
            console.print(f"{what} has been moved to {self._folder.set_aside(present)}")

    def has(self, moment: Moment) -> bool:
        return is_the_latest(moment, next(reversed(self._list.moments.values()), None))

    def add(self, moment: Moment, tables: Tables, route: Route | None, games: pd.DataFrame | None) -> None:
        folder, name = self._folder, self._folder.measurement(moment.step).name
        if name in self._list.measured:  # the trainer counts no steps
            name += f"_{len(self._list.measured)}"
        self._list.measured[name] = moment
        if Team.everyone().rank:
            return
        if folder.about().wandb_id != self._about.wandb_id:
            raise InputError(f"Another callback has begun a run in {folder.path}. Give each its own output_dir.")
        if route:
            folder.note_route(f"step {moment.step}", route)
        tables.write(folder.measurements / name, self._about.wandb_id, games)
        self._write_list()
        self._report.add(moment, tables)
        self._report.draw([active_wandb()])

    def note_saved(self, model: nn.Module, step: int) -> None:
        if Team.everyone().rank == 0 and self._list.job and self._folder.moments_file.exists():
            self._list.saved[step] = _sample_of_weights(model)
            self._write_list()

    def correct_epoch(self, step: int, epoch: float) -> None:
        if names := [name for name, moment in self._list.moments.items() if moment.step == step]:
            self._list.measured[names[-1]] = self._list.moments[names[-1]]._replace(epoch=epoch)
        if Team.everyone().rank == 0:
            self._write_list()

    def end(self) -> None:
        self._lock.close()

    def tables(self) -> Tables:
        if not self._list.measured:
            raise InputError("Nothing has been measured yet.")
        return Tables.concat(list(self._folder.history()))

    def _write_list(self) -> None:
        self._list.write(self._folder.moments_file)


def _sample_of_weights(model: nn.Module) -> str:
    trained = [weight.detach().flatten() for weight in outer_model(model).parameters() if weight.requires_grad]
    samples = [weight[:: max(1, len(weight) // _SAMPLED)].float().cpu().contiguous() for weight in trained]
    return checksum_of({str(index): sample for index, sample in enumerate(samples)})
