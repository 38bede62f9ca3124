"""The targets that have to be run, and which weights each of them stands for."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from focality.analysis.request import Request
from focality.errors import InputError, blaming
from focality.measure.job_queue import Weights
from focality.measure.model_facts import ModelFacts
from focality.measure.provenance import Provenance, run_around
from focality.models.location import ModelLocation
from focality.runs.about import About
from focality.runs.folder import RunFolder
from focality.runs.history import History
from focality.runs.tables import samples_table
from focality.terminal import console


@dataclass(frozen=True)
class Target:
    name: str
    weights: list[Weights]  # one, except for a run
    samples: pd.DataFrame
    about: About | None = None  # of the run that it comes from


class TargetOpener:
    def __init__(self, request: Request, facts: ModelFacts) -> None:
        self.facts, self._other_base = facts, request.base_model
        self._provenance = Provenance(facts, request.accelerator, "--base-model FOLDER")

    def model_or_adapter(self, target: str, name: str) -> Target:
        """A checkpoint, an adapter's folder, or a model's id or folder."""
        path = Path(target).expanduser()
        if not (path.is_file() or path.suffix == ".ckpt" or (path / "adapter_config.json").is_file()):
            if path.is_dir() and not (path / "config.json").is_file():
                raise InputError(f"The folder {target} is not a run, a PEFT adapter or a model.")
            return Target(name, [Weights(name, ModelLocation.find(target))], samples_table({}))
        saved = self.facts.adapter(path)
        base = self._base(target, ModelLocation(saved.base, saved.revision), saved.about, run_around(saved))
        return Target(name, [Weights(name, base, saved, saved.moment)], saved.samples, saved.about)

    def run(self, run: History, folder: RunFolder) -> Target:
        """The run before training, after each stage, and where it has got to."""
        about, schedule = run.about, run.about.schedule(run.samples)
        base = self._base(str(folder.path), ModelLocation(about.model, about.revision), about, folder)
        start = self._provenance.start_adapter(about, base, folder)
        weights = [Weights(f"{run.name}, epoch 0", base, start, schedule.epoch_end(0))]
        latest = max(folder.checkpoint_epochs(), default=0)
        ends = [stage.end for stage in about.stages if stage.end <= latest or folder.adapter(stage.name).exists()]
        for epoch in sorted({*ends, latest} - {0}):
            if saved := self._provenance.saved_at(folder, about, epoch):
                weights.append(Weights(f"{run.name}, epoch {epoch}", base, saved, saved.moment))
            else:
                console.print(f"{run.name} has no whole checkpoint of epoch {epoch}, which is left out.")
        return Target(run.name, weights, run.samples, about)

    def _base(
        self, target: str, recorded: ModelLocation, about: About | None, folder: RunFolder | None
    ) -> ModelLocation:
        """The recorded base model if it is there and unchanged, or else the one that the user names."""
        try:
            with blaming(f"Cannot load the base model of {target} (if it has moved, use --base-model)", InputError):
                # Without another to fall back on, there is no need to ask the hub whether it still serves a commit.
                locate = ModelLocation.find if self._other_base else ModelLocation.recorded
                base = locate(recorded.name, recorded.revision)
            return self._checked(base, about, folder)
        except InputError:
            if not self._other_base:
                raise
        return self._checked(ModelLocation.find(self._other_base), about, folder)

    def _checked(self, base: ModelLocation, about: About | None, folder: RunFolder | None) -> ModelLocation:
        if about:  # an adapter that was trained elsewhere says only what its base is called
            self._provenance.require_base(about, base, folder)
        return base
