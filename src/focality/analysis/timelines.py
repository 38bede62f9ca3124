"""Someone else's training as one target: a folder of checkpoints, a hub's revisions, or a list."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from focality.analysis.names import is_run
from focality.analysis.request import Request
from focality.analysis.revisions import POINTS, chosen_revisions, is_pattern, step_in
from focality.analysis.targets import Target, TargetOpener
from focality.analysis.trainer_checkpoints import (
    STATE,
    TrainerCheckpoint,
    checkpoint_folders,
    deleted_checkpoints,
    read_checkpoints,
)
from focality.errors import InputError
from focality.measure.job_queue import Weights
from focality.measure.model_facts import ModelFacts
from focality.models import hub
from focality.models.location import ModelLocation, has_tokenizer, holds_weights
from focality.runs.folder import RunFolder
from focality.runs.frames import concat
from focality.runs.moment_list import ONLY_STAGE, on_an_axis
from focality.runs.schedule import Moment, moment_name
from focality.runs.tables import samples_table
from focality.terminal import say

_START = Moment(ONLY_STAGE, 0, 0)


class TimelineOpener:
    def __init__(self, request: Request, facts: ModelFacts, *, several: bool = False) -> None:
        self._request, self._facts, self._several = request, facts, several
        self._opener = TargetOpener(request, facts, several=several)

    def open(self, target: str, name: str) -> Target:
        """Anything but a run of train.py. It is a timeline if it stands for several moments."""
        model, revision = hub.split_revision(target)
        if revision and is_pattern(revision):
            return self._of_revisions(model, revision, name)
        if checkpoint_folders(target) and self._request.timeline is not False:
            return self._of_checkpoints(target, name)
        if is_run(target):
            raise InputError(
                f"The run {target} was written by a callback, so it has tables and no weights. To measure anything "
                "else, give that trainer's checkpoints."
            )
        single = self._opener.model_or_adapter(target, name)
        if (Path(target).expanduser() / STATE).is_file():
            moment = TrainerCheckpoint.read(Path(target).expanduser()).moment
            epoch = 0 if math.isnan(moment.epoch) else moment.epoch
            return replace(single, weights=[replace(single.weights[0], moment=moment._replace(epoch=epoch))])
        return single

    def of_list(self, names: Mapping[str, str], name: str) -> Target:
        """In the given order. Their own steps are used if they are those of one job, and rise."""
        members = [self._member(target, own_name) for target, own_name in names.items()]
        weights = [member.weights[-1] for member in members]
        moments = _own_moments(list(names), weights)
        if not moments:
            say("The targets do not have the rising steps of one job, so the axis has their names.")
            moments = [Moment("", math.nan, 0)] * len(members)
        labelled = [moment._replace(stage=member.name) for moment, member in zip(moments, members, strict=True)]
        timeline = _timeline(name, dict(zip(weights, labelled, strict=True)))
        about = next((member.about for member in members if member.about), None)
        return replace(timeline, samples=concat([member.samples for member in members]), about=about)

    def _member(self, target: str, name: str) -> Target:
        if is_run(target) and RunFolder(target).about().is_from_train:
            folder = RunFolder(target)
            return Target(name, [self._opener.latest(folder)], folder.samples(), folder.about())
        if is_pattern(hub.split_revision(target)[1]) or (
            checkpoint_folders(target) and not holds_weights(Path(target).expanduser())
        ):
            raise InputError(f"{target} is a timeline by itself. --timeline takes single models and checkpoints.")
        return TimelineOpener(replace(self._request, timeline=False), self._facts, several=True).open(target, name)

    def _of_checkpoints(self, target: str, name: str) -> Target:
        checkpoints = read_checkpoints(target)
        request = replace(self._request, tokenizer=self._tokenizer_for(checkpoints[-1]))
        if self._several and request.base_model:
            say(f"{name} starts from {request.base_model}.")
        opener = TargetOpener(request, self._facts)
        found = {opener.model_or_adapter(str(each.path), name).weights[0]: each for each in checkpoints}
        moments = {weights: checkpoint.moment for weights, checkpoint in found.items()}
        latest = next(reversed(moments))  # step 0 takes its tokenizer, since a live job deletes the others first
        if latest.adapter:
            moments = {Weights(name, latest.base): _START} | moments
        elif self._request.base_model:
            base = ModelLocation.find(*hub.split_revision(self._request.base_model))
            moments = {Weights(name, base.with_tokenizer(latest.base.tokenizer or latest.base.name)): _START} | moments
        else:
            say(f"{name} has no step 0, since full checkpoints do not name their start. --base-model adds it.")
        if holds_weights(Path(target).expanduser()):
            say(f"{name} is the timeline of its checkpoints. --no-timeline takes the model that is saved beside them.")
        fingerprints = {checkpoint: weights.fingerprint(self._facts) for weights, checkpoint in found.items()}
        loading = request.tokenizer, latest.adapter and self._facts.fingerprint(latest.base)
        return _timeline(name, moments, deleted_checkpoints(fingerprints, loading, self._facts.cache))

    def _tokenizer_for(self, checkpoint: TrainerCheckpoint) -> str | None:
        """The Trainer saves one in each checkpoint only if it was given one. Scripts often save it beside them."""
        named, folder = self._request.tokenizer, checkpoint.path.parent
        if has_tokenizer(checkpoint.path):
            return None if self._several else named
        is_adapter = (checkpoint.path / "adapter_config.json").exists()
        return named or (str(folder) if has_tokenizer(folder) else None if is_adapter else self._request.base_model)

    def _of_revisions(self, model: str, pattern: str, name: str) -> Target:
        commits = hub.revisions(model)
        chosen = chosen_revisions(model, pattern, commits, self._request.points or POINTS)
        say(f"{name}: {', '.join(chosen.values())}")
        moments, by_files = {}, dict[frozenset[str], list[str]]()
        for step, revision in chosen.items():
            [weights] = self._opener.model_or_adapter(f"{model}@{commits[revision]}", name).weights
            moments[weights] = Moment(revision, math.nan, step)
            by_files.setdefault(frozenset(hub.weight_files(model, commits[revision])), []).append(revision)
        alike = [revisions for files, revisions in by_files.items() if files and len(revisions) > 1]
        notes = [f"On the hub, the revisions {', '.join(revisions)} have the very same weights." for revisions in alike]
        for note in notes:
            say(note)
        return replace(_timeline(name, moments), notes=notes)


def _timeline(name: str, moments: Mapping[Weights, Moment], deleted: Mapping[Moment, str] | None = None) -> Target:
    points: Sequence[tuple[Moment, Weights | str]] = [(moment, weights) for weights, moment in moments.items()]
    if deleted:
        points = sorted([*points, *deleted.items()], key=lambda point: point[0].step)
    axis, placed = on_an_axis([moment for moment, _ in points])
    weights, gone = [], {}
    for moment, (_, what) in zip(placed, points, strict=True):
        if isinstance(what, str):
            gone[moment] = what
        else:
            weights.append(replace(what, name=f"{name}, {moment_name(moment, axis)}", moment=moment))
    return Target(name, weights, samples_table({}), axis=axis, deleted=gone)


def _own_moments(targets: Sequence[str], weights: Sequence[Weights]) -> list[Moment] | None:
    places = [_place_of(target, each) for target, each in zip(targets, weights, strict=True)]
    first, second = ((each.base.name, each.base.revision) for each in weights[:2])
    if places[0] is None and places[1] and weights[1].adapter and not weights[0].adapter and first == second:
        places[0] = places[1][0], _START  # it is the next one's base model
    if None in places:
        return None
    jobs, moments = zip(*filter(None, places), strict=True)
    is_one_training = len(set(jobs)) == 1 and all(a.step < b.step for a, b in pairwise(moments))
    return list(moments) if is_one_training else None


def _place_of(target: str, weights: Weights) -> tuple[object, Moment] | None:
    """What a target says of the job that it is from, and of its place in that."""
    path, (model, revision) = Path(target).expanduser(), hub.split_revision(target)
    if weights.adapter and weights.adapter.about:
        return weights.adapter.about.wandb_id, weights.moment
    if (path / STATE).is_file():
        return path.resolve().parent, TrainerCheckpoint.read(path).moment
    if revision and "step" in revision.lower() and (found := step_in(revision)):
        prefix, step = found
        return (model, prefix), Moment("", math.nan, step)
    return None
