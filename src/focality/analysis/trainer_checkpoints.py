"""The checkpoints that transformers' Trainer has left in its output folder, and those that it has deleted since."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from focality.errors import InputError, blaming
from focality.files import read_text, sha256
from focality.measure.cache import Cache, key_of
from focality.runs.moment_list import ONLY_STAGE, trainer_moment
from focality.runs.schedule import Moment
from focality.terminal import say

STATE = "trainer_state.json"  # the last file of a checkpoint to be written


@dataclass(frozen=True, eq=False)
class TrainerCheckpoint:
    path: Path
    moment: Moment
    losses: Sequence[tuple[int, float]]  # each step and loss that had been logged, which tell one job from another
    setup: tuple[object, ...]  # its arguments and an adapter's base model, which do so before any loss is logged

    @classmethod
    def read(cls, path: Path) -> Self:
        with blaming(f"{path / STATE} is cut off or damaged", ValueError, KeyError, TypeError):
            state = json.loads(read_text(path / STATE))
            moment = trainer_moment(state)
            losses = [(entry["step"], entry["loss"]) for entry in state.get("log_history", ()) if "loss" in entry]
            arguments, adapter = path / "training_args.bin", path / "adapter_config.json"
            base = adapter.exists() and json.loads(read_text(adapter)).get("base_model_name_or_path")
        return cls(path, moment, losses, (arguments.exists() and sha256(arguments), base))

    def leads_to(self, later: Self) -> bool:
        """A resumed job may have other arguments, so those count only where there are no losses to go by."""
        step = self.moment.step
        is_alike = self.losses_until(step) == later.losses_until(step) and (self.losses or self.setup == later.setup)
        return bool(is_alike) and step < later.moment.step

    def losses_until(self, step: int) -> str | None:
        """Their checksum, if there were any by then."""
        losses = [pair for pair in self.losses if pair[0] <= step]
        return hashlib.sha256(repr(losses).encode()).hexdigest() if losses else None


def checkpoint_folders(target: str) -> list[Path]:
    found = Path(target).expanduser().glob("checkpoint-*")
    return sorted(path for path in found if re.fullmatch(r"checkpoint-\d+", path.name) and path.is_dir())


def read_checkpoints(target: str) -> list[TrainerCheckpoint]:
    """By step. They must all be of one job: the Trainer leaves an earlier job's in place."""
    found = []
    for path in checkpoint_folders(target):
        try:
            found.append(TrainerCheckpoint.read(path))
        except InputError:
            say(f"{path} is left out, since it has no whole {STATE}. It may still be being written.")
    if not found:
        raise InputError(
            f"No checkpoint in {target} has a whole {STATE}, which gives its step. List them in order with --timeline."
        )
    found.sort(key=lambda checkpoint: checkpoint.moment.step)
    for earlier, later in pairwise(found):
        if not earlier.leads_to(later):
            evidence = "the losses that they logged" if earlier.losses else "their arguments and base models"
            raise InputError(
                f"{earlier.path} and {later.path} are not from one job, going by their steps and {evidence}. "
                "Move the other job's checkpoints away, or list the ones that you mean with --timeline."
            )
    return found


def deleted_checkpoints(
    fingerprints: Mapping[TrainerCheckpoint, str], loading: object, cache: Cache
) -> dict[Moment, str]:
    """Note these checkpoints, which are in order. Gives the fingerprints of their job's that are gone.

    `loading` is whatever else goes into a fingerprint, such as the base model.
    """
    latest, steps = list(fingerprints)[-1], {checkpoint.moment.step for checkpoint in fingerprints}
    key = key_of("checkpoints", latest.path.resolve().parent, loading)
    noted = json.loads(found["list"].item()) if (found := cache.read(key)) else []
    deleted = [
        (epoch, step, fingerprint, losses)
        for epoch, step, fingerprint, losses in noted
        if step < latest.moment.step and step not in steps and losses and losses == latest.losses_until(step)
    ]
    present = [
        (each.moment.epoch, each.moment.step, fingerprint, each.losses_until(each.moment.step))
        for each, fingerprint in fingerprints.items()
    ]
    cache.write(key, {"list": np.array(json.dumps([*deleted, *present]))})
    return {Moment(ONLY_STAGE, epoch, step): fingerprint for epoch, step, fingerprint, _ in deleted}
