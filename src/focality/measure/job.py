"""What to measure, and its results. Neither needs torch, so results that are in the cache are read without it."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from focality.games.focality import Profile
from focality.journal import Arrays
from focality.measure.cache import Cache, key_of
from focality.probe.method import Method
from focality.runs.tables import Tables, accuracy_table, controls_table, focality_table
from focality.tasks.task import Problem
from focality.tasks.words import Prompt

ANSWERS = "answers"


class Study(NamedTuple):
    """One prompt close up: its whole game, and its scores at every token."""

    prompt: Prompt
    method: Method

    @property
    def masks(self) -> dict[str, int]:
        """The subsets that are scored at every token, by their descriptions."""
        roles = self.prompt.roles
        return {
            f"{role} words masked": sum(1 << i for i, other in enumerate(roles) if other != role)
            for role in ("operand", "operator", "context")
            if role in roles and self.method.tap != "output"
        }


Item = str | Method | Study  # a part of a job that is cached by itself: ANSWERS, one method's focality, or a study


@dataclass(frozen=True)
class Job:
    answered: Sequence[Problem] = ()
    probed: Sequence[Problem] = ()
    methods: Sequence[Method] = (Method(),)  # those with the same mask share a forward pass
    arithmetic: str = "float32"
    studies: Sequence[Study] = ()

    @property
    def items(self) -> list[Item]:
        return [*([ANSWERS] if self.answered else []), *(self.methods if self.probed else []), *self.studies]

    @cached_property
    def prompts(self) -> list[Prompt]:
        return [problem.prompt for problem in self.probed]

    @cached_property
    def _prompts_key(self) -> str:
        return key_of(self.prompts)

    def key(self, weights: str, item: Item) -> str:
        """`weights` is the fingerprint of the model and its adapter."""
        if item == ANSWERS:
            return key_of(weights, item, [problem.text for problem in self.answered])
        return key_of(weights, item, self.arithmetic, self._prompts_key if isinstance(item, Method) else None)

    def recall(self, weights: str, cache: Cache) -> "Results":
        """As much as the cache has."""
        found = {item: cache.read(self.key(weights, item)) for item in self.items}
        return Results(self, {item: arrays for item, arrays in found.items() if arrays})


@dataclass(frozen=True)
class Results:
    job: Job
    found: dict[Item, Arrays] = field(default_factory=dict)

    def remaining(self) -> Job:
        """The part of the job that has no results yet."""
        job = self.job
        return replace(
            job,
            answered=() if ANSWERS in self.found else job.answered,
            methods=[method for method in job.methods if method not in self.found],
            studies=[study for study in job.studies if study not in self.found],
        )

    @property
    def continuations(self) -> list[str]:
        """What the model wrote after each of the answered problems."""
        return json.loads(self.found[ANSWERS]["written"].item()) if self.job.answered else []

    def profiles(self, method: Method) -> list[Profile]:
        return unpack_profiles(self.found[method]) if self.job.probed else []

    def tables(self, method: Method, trained_facts: Collection[str] = ()) -> Tables:
        profiles = self.profiles(method)
        return Tables(
            accuracy_table(self.job.answered, self.continuations, trained_facts),
            focality_table(self.job.probed, profiles, method),
            controls_table(self.job.probed, profiles, method),
        )


def pack_profiles(profiles: Sequence[Profile]) -> Arrays:
    """A few long arrays are far quicker to store than many short ones."""
    arrays = dict(zip(Profile._fields, map(np.concatenate, zip(*profiles, strict=True)), strict=True))
    return arrays | {"sizes": np.array([list(map(len, profile)) for profile in profiles])}


def unpack_profiles(arrays: Arrays) -> list[Profile]:
    ends = arrays["sizes"].cumsum(0)[:-1].T
    fields = [np.split(arrays[name], cuts) for name, cuts in zip(Profile._fields, ends, strict=True)]
    return [Profile(*parts) for parts in zip(*fields, strict=True)]
