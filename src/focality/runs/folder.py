"""The run folder: where each of its files is, and who may write there. docs/outputs.md describes its format."""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from focality.errors import InputError, blaming
from focality.files import SCRATCH_PREFIX, whole
from focality.models.route import Route
from focality.runs.about import About, Axis, NewerFormat
from focality.runs.frames import read_table, to_parquet
from focality.runs.history import History
from focality.runs.migration import with_mistakes
from focality.runs.moment_list import MomentList, on_an_axis
from focality.runs.schedule import Moment
from focality.runs.tables import GAMES, Tables


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.about_file = self.path / "run.json"
        self.samples_file = self.path / "samples.parquet"
        self.routes_file = self.path / "routes.json"
        self.moments_file = self.path / "moments.json"  # only of another trainer's run
        self.report = self.path / "report.html"
        self.unfinished = self.path / "unfinished"  # the cache of the measurements in progress
        self.measurements = self.path / "measurements"
        self._checkpoints = self.path / "checkpoints"
        self._adapters = self.path / "adapters"

    def measurement(self, step: int) -> Path:
        return self.measurements / f"step_{step:07d}"

    def checkpoint(self, epoch: int) -> Path:
        return self._checkpoints / f"epoch_{epoch:03d}.ckpt"

    def adapter(self, stage: str) -> Path:
        return self._adapters / stage

    def adapters(self) -> list[Path]:
        return sorted(self._adapters.glob("[!.]*"))

    def exists(self) -> bool:
        return self.about_file.is_file()

    def has_begun(self) -> bool:
        """Whether there is a run to resume, even one that has lost its run.json."""
        return self.exists() or bool(self.checkpoint_epochs())

    def has_only_samples(self) -> bool:
        """As the first release left a run that was killed in its first moments."""
        return self.samples_file.exists() and not self.has_begun() and not self.measured_steps()

    def about(self) -> About:
        if not self.exists():
            raise InputError(f"{self.path} is not a run folder: it has no {self.about_file.name}.")
        return About.parse(self.about_file.read_bytes(), self.about_file)

    def samples(self) -> pd.DataFrame:
        return read_table(self.samples_file)

    def routes(self) -> dict[str, Route]:
        """For training and for each measurement, what the check of the model found. No result rests on this file."""
        with suppress(OSError, ValueError, TypeError, AttributeError):
            return {work: Route(**fields) for work, fields in json.loads(self.routes_file.read_bytes()).items()}
        return {}

    def note_route(self, work: str, route: Route) -> None:
        routes = self.routes() | {work: route}
        with whole(self.routes_file) as scratch:
            scratch.write_text(json.dumps({work: route._asdict() for work, route in routes.items()}, indent=1))

    def measured_steps(self) -> list[int]:
        return _numbers(self.measurements, "step_", "")

    def checkpoint_epochs(self) -> list[int]:
        return _numbers(self._checkpoints, "epoch_", ".ckpt")

    def tables(self, about: About, step: int, folder: Path | None = None) -> Tables | None:
        """None if they are missing, damaged, or those of another run or step."""
        try:
            tables = Tables.read(folder or self.measurement(step), about.wandb_id)
        except InputError:
            return None
        if not (tables.accuracy["step"] == step).all():
            return None
        return replace(tables, accuracy=with_mistakes(tables.accuracy, lambda: about.problems()[0]))

    def history(self) -> History:
        """Every measurement that was due, as far as the run has come."""
        try:
            about, samples = self.about(), self.samples()
        except InputError as error:
            if isinstance(error, NewerFormat) or not self.checkpoint_epochs():
                raise
            raise InputError(f"{error} (train.py with resume={self.path} restores it from a checkpoint)") from error
        if not about.is_from_train:
            return self._listed_history(about, samples)
        schedule, steps = about.schedule(samples), self.measured_steps()
        if not self.unfinished.exists():  # otherwise the latest epoch that was saved may still be being measured
            steps += [schedule.epoch_end(epoch).step for epoch in self.checkpoint_epochs() if epoch <= schedule.epochs]
            steps += [end.step for end in schedule.stage_ends if self.adapter(end.stage).exists()]
        latest = max(steps, default=-1)
        moments = [moment for moment in schedule.moments(about.every_n_steps) if moment.step <= latest]
        return History(
            self.path.resolve().name, about, samples, moments, lambda moment: self.tables(about, moment.step)
        )

    def _listed_history(self, about: About, samples: pd.DataFrame) -> History:
        axis, folders = self._listed_folders()

        def read(moment: Moment) -> Tables | None:
            tables = self.tables(about, moment.step, folders[moment])
            return tables and tables.at(moment)  # its epoch may have been corrected since

        return History(self.path.resolve().name, about.model_copy(update={"axis": axis}), samples, list(folders), read)

    def _listed_folders(self) -> tuple[Axis, dict[Moment, Path]]:
        listed = MomentList.read(self.moments_file).moments
        axis, moments = on_an_axis(list(listed.values()))
        return axis, {moment: self.measurements / name for moment, name in zip(moments, listed, strict=True)}

    def games(self, about: About, moment: Moment) -> pd.DataFrame:
        folder = self.measurement(moment.step) if about.is_from_train else self._listed_folders()[1][moment]
        if not (file := folder / f"{GAMES}.parquet").exists():
            raise InputError(
                f"{folder} has no games. They are kept with probe.keep_games=true, or a callback's keep_games=True."
            )
        return read_table(file, about.wandb_id)

    def write_about(self, about: About) -> None:
        with whole(self.about_file) as scratch:
            scratch.write_text(about.model_dump_json(indent=1), encoding="utf-8")

    def write_samples(self, samples: pd.DataFrame) -> None:
        with whole(self.samples_file) as scratch:
            scratch.write_bytes(to_parquet(samples))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer. The system frees the lock even if the process is killed."""
        lock = FileLock(self.path / ".lock", blocking=False, is_singleton=True)
        with blaming(f"Cannot write to {self.path}", OSError):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise InputError(
                    f"Another process is writing the run {self.path}. If none is, delete {lock.lock_file}: a file "
                    "system without locks keeps that file after a kill."
                ) from None
        try:
            for scratch in [*self.path.glob(f"{SCRATCH_PREFIX}*"), *self.path.glob(f"*/{SCRATCH_PREFIX}*")]:
                shutil.rmtree(scratch)
            yield
        finally:
            lock.release()

    def require_vacant(self, samples: pd.DataFrame) -> None:
        """For a new run on these samples. An earlier try at the same run may have got as far as writing them."""
        if self.exists():
            raise InputError(
                f"{self.path} already holds a run. Continue it with resume={self.path}, or set another output_dir."
            )
        self.require_no_results(samples, self._checkpoints, self._adapters, self.unfinished)

    def require_no_results(self, samples: pd.DataFrame, *others: Path) -> None:
        taken = [self.measurements, *others, self.report, self.routes_file, self.moments_file]
        if not self._holds(samples):
            taken.append(self.samples_file)
        for path in filter(Path.exists, taken):
            raise InputError(f"A run in {self.path} would overwrite {path}. Set another output_dir.")

    def _holds(self, samples: pd.DataFrame) -> bool:
        try:
            return self.samples().equals(samples)
        except InputError:
            return False

    def set_aside(self, paths: list[Path]) -> Path:
        """Move these out of the run and into a new folder, which is returned. Results are never deleted."""
        aside = self.path / "set_aside" / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        for path in paths:
            place = aside / path.relative_to(self.path)
            place.parent.mkdir(parents=True, exist_ok=True)
            path.rename(place)
        return aside


def _numbers(folder: Path, prefix: str, suffix: str) -> list[int]:
    """The numbers in the names that are just a prefix, digits and a suffix."""
    middles = (path.name.removeprefix(prefix).removesuffix(suffix) for path in folder.glob(f"{prefix}*{suffix}"))
    return sorted(int(middle) for middle in middles if middle.isdecimal())
