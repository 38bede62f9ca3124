"""What to measure, and its results. Neither needs torch, so results that are in the cache are read without it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from focality.games.focality import Profile
from focality.games.roles import CONTEXT, Typology
from focality.journal import Arrays, from_array, to_array
from focality.measure.cache import Cache, key_of
from focality.models.route import Route, worst
from focality.probe.effect_settings import EffectSettings
from focality.probe.method import Method
from focality.probe.patch_tables import Patching
from focality.runs.frames import from_parquet
from focality.runs.raw_games import games_table
from focality.runs.tables import ProbedPrompt, Tables, accuracy_table, controls_table, effects_table, focality_table
from focality.tasks.answers import Continuation
from focality.tasks.problem import Problem

if TYPE_CHECKING:
    from focality.games.estimates import CoalitionSample

ANSWERS, EFFECTS, PATCHES = "answers", "effects", "patches"
_ARRAYS = *Profile._fields, "scores"  # of a ProbedPrompt


class Study(NamedTuple):
    """One prompt close up: its whole game and its scores at every token, or a `sample` of its words' coalitions."""

    problem: Problem
    method: Method
    sample: "CoalitionSample | None" = None

    @property
    def key(self) -> tuple[object, ...]:
        prompt = self.problem.by_word if self.sample else self.problem.prompt
        return self.problem.key, prompt.players, self.sample and self.sample.kept.tobytes()

    @property
    def masks(self) -> dict[str, int]:
        """The subsets that are scored at every token, by their descriptions."""
        roles = self.problem.prompt.roles
        return {
            f"{role} words masked": sum(1 << i for i, other in enumerate(roles) if other != role)
            for role in (*Typology.of(roles).roles, CONTEXT)
            if role in roles and self.method.reads_features
        }


Item = str | Method | Study  # a part of a job that is cached by itself. A Method stands for its focality


@dataclass(frozen=True)
class Job:
    answered: Sequence[Problem] = ()
    probed: Sequence[Problem] = ()
    methods: Sequence[Method] = (Method(),)  # those with the same mask share a forward pass
    arithmetic: str = "auto"
    studies: Sequence[Study] = ()
    with_effects: Sequence[Problem] = ()
    effects: EffectSettings = field(default_factory=EffectSettings)
    patched: Sequence[Problem] = ()
    sites: Sequence[str] = ()
    keeps_games: bool = False  # the probed prompts' scores, and not only their focality

    def and_effects(self, settings: EffectSettings) -> "Job":
        return replace(self, with_effects=settings.chosen(self.answered), effects=settings)

    @property
    def items(self) -> list[Item]:
        named = {ANSWERS: self.answered, EFFECTS: self.with_effects, PATCHES: self.patched}
        return [*filter(named.get, named), *(self.methods if self.probed else []), *self.studies]

    @cached_property
    def _probed_key(self) -> str:
        return key_of([(problem.key, problem.prompt.players) for problem in self.probed])

    def key(self, weights: str, item: Item) -> str:
        """`weights` is the fingerprint of the model and its adapter."""
        if isinstance(item, Study):
            return key_of(weights, item.method, self.arithmetic, "study", item.key)
        if isinstance(item, Method):
            return key_of(weights, item, self.arithmetic, self._probed_key, self.keeps_games)
        if item == EFFECTS:
            return key_of(weights, item, self.arithmetic, self.effects.resampling, _with_origins(self.with_effects))
        if item == PATCHES:
            words = [(problem.task, problem.template, problem.by_word.players) for problem in self.patched]
            return key_of(weights, item, self.arithmetic, list(self.sites), words, _with_origins(self.patched))
        return key_of(weights, item, [problem.key for problem in self.answered])

    def recall(self, weights: str, cache: Cache) -> "Results":
        """As much as the cache has."""
        found = {item: cache.read(self.key(weights, item)) for item in self.items}
        return Results(self, {item: arrays for item, arrays in found.items() if arrays})


def _with_origins(problems: Sequence[Problem]) -> list[object]:
    return [(problem.key, problem.origin and problem.origin.key) for problem in problems]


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
            with_effects=() if EFFECTS in self.found else job.with_effects,
            patched=() if PATCHES in self.found else job.patched,
            methods=[method for method in job.methods if method not in self.found],
            studies=[study for study in job.studies if study not in self.found],
        )

    @property
    def route(self) -> Route | None:
        """If its parts were checked on different rows, the worst that was found."""
        return worst(route_in(arrays) for arrays in self.found.values() if "route" in arrays)

    def first_layer_is_blind(self, item: Method | Study) -> bool:
        return item in self.found and bool(self.found[item]["blind"])

    @property
    def continuations(self) -> list[Continuation]:
        """For each of the answered problems."""
        return [Continuation(*pair) for pair in from_array(self.found[ANSWERS]["texts"])] if self.job.answered else []

    def probed(self, method: Method) -> tuple[list[Problem], list[ProbedPrompt]]:
        """The problems that could be probed, and what was found for each."""
        if not self.job.probed:
            return [], []
        found = unpack_probed(self.found[method])
        return [self.job.probed[index] for index in found], list(found.values())

    def not_probed(self, method: Method) -> dict[tuple[str, str], str]:
        """For the task and text of each of the others, the reason."""
        return self._by_problem(method, "left_out", self.job.probed)

    def _by_problem(self, item: Item, name: str, problems: Sequence[Problem]) -> dict[tuple[str, str], str]:
        notes = from_array(self.found[item][name]) if problems else []
        return {(problems[index].task, problems[index].text): note for index, note in notes}

    def effects(self) -> tuple[list[Problem], np.ndarray | None]:
        """The problems from templates, and their [problems, layers, EFFECT_GROUPS]."""
        problems = [problem for problem in self.job.with_effects if problem.origin]
        return problems, self.found[EFFECTS]["effects"] if problems else None

    def patching(self) -> Patching:
        return Patching(*(from_parquet(self.found[PATCHES][name].tobytes()) for name in Patching._fields))

    def tables(self, method: Method, trained_facts: Collection[str] | None = None) -> Tables:
        problems, probed = self.probed(method)
        notes = {
            "not_probed": self.not_probed(method),
            "no_effects": self._by_problem(EFFECTS, "left_out", self.job.with_effects),
            "grid": self._by_problem(EFFECTS, "grids", self.job.with_effects),
        }
        return Tables(
            accuracy_table(self.job.answered, self.continuations, trained_facts, notes),
            focality_table(problems, probed, method),
            controls_table(problems, probed, method),
            effects=effects_table(*self.effects()),
        )

    def games(self, method: Method) -> pd.DataFrame | None:
        return games_table(*self.probed(method)) if self.job.keeps_games and self.job.probed else None


def pack_route(route: Route | None) -> Arrays:
    return {"route": to_array(route)} if route else {}


def route_in(arrays: Arrays) -> Route:
    return Route(*from_array(arrays["route"]))


def pack_probed(probed: Mapping[int, ProbedPrompt]) -> Arrays:
    """Keyed by any numbers. A few long arrays are far quicker to store than many short ones."""
    own_arrays = [(*each.profile, each.scores) for each in probed.values()]
    arrays = dict(zip(_ARRAYS, map(np.concatenate, zip(*own_arrays, strict=True)), strict=True))
    return arrays | {
        "keys": np.array(list(probed)),
        "sizes": np.array([list(map(len, own)) for own in own_arrays]),
        "texts": to_array([each[1:-1] for each in probed.values()]),
    }


def unpack_probed(arrays: Arrays) -> dict[int, ProbedPrompt]:
    ends = arrays["sizes"].cumsum(0)[:-1].T
    fields = [np.split(arrays[name], cuts) for name, cuts in zip(_ARRAYS, ends, strict=True)]
    found = [
        ProbedPrompt._make([Profile._make(profile), *texts, scores])
        for *profile, scores, texts in zip(*fields, from_array(arrays["texts"]), strict=True)
    ]
    return dict(zip(arrays["keys"].tolist(), found, strict=True))
