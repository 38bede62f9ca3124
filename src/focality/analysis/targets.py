"""The targets that have to be run, and which weights each of them stands for."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import pandas as pd

from focality.analysis.request import Request
from focality.errors import InputError, blaming
from focality.measure.job_queue import Weights
from focality.measure.model_facts import ModelFacts
from focality.measure.provenance import Provenance, run_around
from focality.models.hub import split_revision
from focality.models.location import ModelLocation, locate_adapter
from focality.runs.about import About, Axis
from focality.runs.folder import RunFolder
from focality.runs.history import History
from focality.runs.schedule import Moment
from focality.runs.tables import samples_table
from focality.terminal import console


@dataclass(frozen=True)
class Target:
    name: str
    weights: list[Weights]  # one, except for a run or a timeline
    samples: pd.DataFrame
    about: About | None = None  # of the run that it comes from
    axis: Axis | None = None  # only a timeline has one
    deleted: Mapping[Moment, str] = field(default_factory=dict)  # the fingerprints of checkpoints that are gone
    notes: Sequence[str] = ()

    @property
    def moments(self) -> list[Moment]:
        return sorted([*(each.moment for each in self.weights), *self.deleted], key=lambda moment: moment.epoch)

    @property
    def milestones(self) -> list[Weights]:
        """A timeline's first and last weights, since it has no stages."""
        return list(dict.fromkeys([self.weights[0], self.weights[-1]])) if self.axis else self.weights


class TargetOpener:
    """Among `several` targets, --base-model and --tokenizer pass over those that are known to have other ones."""

    def __init__(self, request: Request, facts: ModelFacts, *, several: bool = False) -> None:
        self.facts, self._request, self._several = facts, request, several
        self._provenance = Provenance(facts, request.accelerator, "--base-model FOLDER or --tokenizer FOLDER")

    def model_or_adapter(self, target: str, name: str) -> Target:
        """A checkpoint, or the folder or hub id of an adapter or a model."""
        found = _locate(target)
        if isinstance(found, ModelLocation):
            if found.lacks_tokenizer or not self._several:
                found = found.with_tokenizer(self._request.tokenizer)
            return Target(name, [Weights(name, found)], samples_table({}))
        saved = self.facts.adapter(found)
        recorded = ModelLocation(saved.base, saved.revision, saved.tokenizer)
        base = self._base(target, recorded, saved.about, run_around(saved))
        return Target(name, [Weights(name, base, saved, saved.moment)], saved.samples, saved.about)

    def run(self, run: History, folder: RunFolder) -> Target:
        """The run before training, after each stage, and where it has got to."""
        about, schedule = run.about, run.about.schedule(run.samples)
        base = self._base(str(folder.path), ModelLocation(about.model, about.revision, about.tokenizer), about, folder)
        start = self._provenance.start(about, base, folder)
        if about.keeps_its_start and not start:
            raise InputError(f"{folder.checkpoint(0)} is missing or damaged. Give the run's other checkpoints by name.")
        weights = [Weights(f"{run.name}, epoch 0", base, start, schedule.epoch_end(0))]
        latest = max(folder.checkpoint_epochs(), default=0)
        ends = [stage.end for stage in about.stages if stage.end <= latest or folder.adapter(stage.name).exists()]
        for epoch in sorted({*ends, latest} - {0}):
            if saved := self._provenance.saved_at(folder, about, epoch):
                weights.append(Weights(f"{run.name}, epoch {epoch}", base, saved, saved.moment))
            else:
                console.print(f"{run.name} has no whole checkpoint of epoch {epoch}, which is left out.")
        return Target(run.name, weights, run.samples, about)

    def latest(self, folder: RunFolder) -> Weights:
        """An earlier epoch is never given in place of one that has lost its checkpoint."""
        run = folder.history()
        weights = self.run(run, folder).weights[-1]
        reached = max([*folder.checkpoint_epochs(), *(int(moment.epoch) for moment in run.moments)], default=0)
        if weights.moment.epoch < reached:
            raise InputError(
                f"The run {run.name} has no whole checkpoint of epoch {reached}. Name an earlier checkpoint."
            )
        return weights

    def _base(
        self, target: str, recorded: ModelLocation, about: About | None, folder: RunFolder | None
    ) -> ModelLocation:
        """The base model and the tokenizer that the user names, or else those that were recorded."""
        named = self._request.base_model, self._request.tokenizer
        if about is None:  # an adapter that was trained elsewhere says only what its base is called
            if not (recorded.name or named[0]):
                raise InputError(f"The adapter {target} names no base model. Name one with --base-model.")
            if named[0] and self._several:
                console.print(f"{target} is put on {named[0]}, in place of {recorded.name or 'no model'}.")
            base = self._locate_base(target, recorded, named[0], None if self._several else named[1])
            return base.with_tokenizer(named[1]) if base.lacks_tokenizer else base
        # Each of the two is tried as it is named, and then as it was recorded.
        choices = product((named[0], None), (named[1], None)) if self._several else [named]
        errors = []
        for choice in dict.fromkeys(choices):
            try:
                base = self._locate_base(target, recorded, *choice).with_shape(about.shape)
                self._provenance.require_base(about, base, folder)
                return base
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def _locate_base(
        self, target: str, recorded: ModelLocation, model: str | None, tokenizer: str | None
    ) -> ModelLocation:
        if model:
            base = ModelLocation.find(*split_revision(model))
            if Path(base.name) == Path(target).expanduser().resolve():
                raise InputError(f"{target} holds the adapter, so as its base model it would be adapted twice.")
        else:
            with blaming(f"Cannot load the base model of {target} (if it has moved, use --base-model)", InputError):
                base = ModelLocation.recorded(recorded.name, recorded.revision)
        if tokenizer:
            return base.with_tokenizer(tokenizer)
        with blaming(f"Cannot load the tokenizer of {target} (if it has moved, use --tokenizer)", InputError):
            return base.with_tokenizer(recorded.tokenizer)


def _locate(target: str) -> ModelLocation | Path:
    """A model, or the path of a checkpoint or an adapter."""
    path = Path(target).expanduser()
    model, revision = split_revision(target)
    if revision and Path(model).expanduser().is_dir():
        raise InputError(f"{model} is a folder, and only a model on the hub has revisions such as {revision}.")
    if path.is_file() or path.suffix == ".ckpt" or (path / "adapter_config.json").is_file():
        return path
    if path.is_dir() and not (path / "config.json").is_file():
        inside = sorted(
            file.parent for name in ("config.json", "adapter_config.json") for file in path.glob(f"*/{name}")
        )
        hint = f" It holds some, such as {inside[0]}." if inside else ""
        raise InputError(f"The folder {target} is not a run, a PEFT adapter or a model.{hint}")
    try:
        return ModelLocation.find(model, revision)
    except InputError:
        with suppress(InputError):
            return locate_adapter(model, revision)
        raise
