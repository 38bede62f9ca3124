"""The run folder. docs/outputs.md describes its format."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from focality.errors import InputError, blaming
from focality.files import SCRATCH_PREFIX, whole
from focality.runs.about import About
from focality.runs.tables import NAMES, Tables, read_table


@dataclass(frozen=True, repr=False)
class Run(Tables):
    """The tables of a run, or of any model that was analysed, and the samples that it was trained on."""

    samples: pd.DataFrame
    about: About
    name: str

    def at_epoch(self, epoch: float) -> "Run":
        return replace(self, **{name: getattr(self, name).loc[lambda t: t["epoch"] == epoch] for name in NAMES})

    def on_prompts(self, answered: Collection[str], probed: Collection[str]) -> "Run":
        kept = dict(zip(NAMES, (answered, probed, probed), strict=True))
        return replace(self, **{n: getattr(self, n)[getattr(self, n)["prompt"].isin(kept[n])] for n in NAMES})

    def __repr__(self) -> str:
        return f"Run({self.name!r}, model={self.about.model!r}, epochs={self.accuracy['epoch'].max()})"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.report = self.path / "report.html"
        self._about, self._samples = self.path / "run.json", self.path / "samples.parquet"
        self._measurements, self._checkpoints = self.path / "measurements", self.path / "checkpoints"

    def exists(self) -> bool:
        return self._about.is_file()

    def about(self) -> About:
        if not self.exists():
            raise InputError(f"{self.path} is not a run folder: it has no {self._about.name}.")
        return About.parse(self._about.read_bytes(), self._about)

    def samples(self) -> pd.DataFrame:
        return read_table(self._samples)

    def measurement(self, step: int) -> Path:
        return self._measurements / f"step_{step:07d}"

    def measured_steps(self) -> list[int]:
        return sorted(int(path.name.removeprefix("step_")) for path in self._measurements.glob("step_" + "[0-9]" * 7))

    def checkpoint(self, epoch: int) -> Path:
        return self._checkpoints / f"epoch_{epoch:03d}.ckpt"

    def last_checkpoint(self) -> Path | None:
        saved = filter(Path.is_file, map(self.checkpoint, range(self.about().stages[-1].end, 0, -1)))
        return next(saved, None)

    def is_finished(self) -> bool:
        steps, end = self.measured_steps(), self.about().stages[-1].end
        return bool(steps) and Tables.read(self.measurement(steps[-1])).accuracy["epoch"].max() == end

    def adapter(self, stage: str) -> Path:
        return self.path / "adapters" / stage

    @contextmanager
    def writing(self, *, new: bool) -> Iterator[None]:
        """Be the folder's only writer. The system frees the lock even if the process is killed."""
        lock = FileLock(self.path / ".lock", blocking=False)
        with blaming(f"Cannot write to {self.path}", OSError):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise InputError(f"Another process is writing the run {self.path}.") from None
        try:
            if new:
                self.require_vacant()
            for scratch in [*self.path.glob(f"{SCRATCH_PREFIX}*"), *self.path.glob(f"*/{SCRATCH_PREFIX}*")]:
                shutil.rmtree(scratch)
            yield
        finally:
            lock.release()

    def require_vacant(self) -> None:
        if self.exists():
            raise InputError(
                f"{self.path} already holds a run. Continue it with resume={self.path}, or set another output_dir."
            )
        for path in self._samples, self._measurements, self._checkpoints, self.adapter(""), self.report:
            if path.exists():
                raise InputError(f"A run in {self.path} would overwrite {path}. Set another output_dir.")

    def describe(self, about: About, samples: pd.DataFrame) -> None:
        """Write what the folder is. From then on it is a run."""
        with whole(self._about) as about_file, whole(self._samples) as samples_file:
            about_file.write_text(about.model_dump_json(indent=1), encoding="utf-8")
            samples.to_parquet(samples_file, index=False)

    def rewind(self, step: int) -> None:
        """Drop what was measured after the last checkpoint, since those steps are trained again."""
        for later in (s for s in self.measured_steps() if s > step):
            shutil.rmtree(self.measurement(later).replace(self.path / f"{SCRATCH_PREFIX}{later}"))

    def run(self, *unsaved: Tables) -> Run:
        about, parts = self.about(), [*map(Tables.read, map(self.measurement, self.measured_steps())), *unsaved]
        if not parts:
            raise InputError(f"The run {self.path} has not measured anything yet.")
        tables = Tables.concat(parts)
        epochs = set(tables.accuracy["epoch"])
        if missing := set(range(int(max(epochs)))) - epochs:
            raise InputError(f"The run {self.path} is not whole: the tables of epoch {min(missing)} are missing.")
        return Run(**vars(tables), samples=self.samples(), about=about, name=self.path.resolve().name)


def load_run(path: str | Path) -> Run:
    """The tables of a run folder, which may still be training."""
    return RunFolder(path).run()
