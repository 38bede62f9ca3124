"""Running a job on a model."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from focality.games.focality import Profile
from focality.journal import Arrays, Journal
from focality.measure.cache import Cache, key_of
from focality.measure.cost import Cost, require_room
from focality.measure.job import ANSWERS, Item, Job, Results, Study, pack_profiles, unpack_profiles
from focality.models.decoding import answer_nodes, greedy_answers
from focality.probe.method import Method
from focality.probe.plan import Plan
from focality.probe.planner import Planner
from focality.probe.probe import Probe
from focality.team import Team
from focality.terminal import progress


class Measurer:
    """For the models that have this configuration and tokenizer. It keeps its plans from one call to the next."""

    def __init__(self, config: Any, tokenizer: Any) -> None:
        self._config, self._tokenizer = config, tokenizer
        self._planners: dict[object, Planner] = {}

    def cost(self, job: Job) -> Cost:
        """It needs no weights, and refuses a job that cannot run."""
        texts = [problem.text for problem in job.answered] + [study.prompt.text for study in job.studies]
        answering = answer_nodes(self._config, self._tokenizer, texts) if texts else 0
        plans = [self._plan(job, methods) for methods in _by_mask(job)]
        for prompt, method in job.studies:
            plans.append(Planner(self._config, self._tokenizer, method.mask)([prompt], [method]))
        require_room(plans)
        return Cost(answering, sum(plan.estimated_nodes for plan in plans), job.arithmetic)

    def measure(self, model: nn.Module, job: Job, weights: str, cache: Cache, team: Team, label: str) -> Results:
        """Every process of the team takes part and gets the results. Only the first uses the cache or shows progress.

        `weights` is the model's fingerprint. Whatever the cache has under it is not computed again, and that includes
        the pieces of a measurement that was killed.
        """
        cache = cache if team.rank == 0 else Cache()
        results = Results(job, team.from_first(lambda: job.recall(weights, cache).found))
        remaining = results.remaining()

        def run(what: str, items: Sequence[Item], compute: Any) -> None:
            keys = [job.key(weights, item) for item in items]
            with cache.journal(key_of(keys)) as journal:
                found = compute(team, f"{label}: {what}" if team.rank == 0 else None, journal)
                for item, key, arrays in zip(items, keys, found, strict=True):
                    cache.write(key, arrays)
                    results.found[item] = arrays

        if remaining.answered:
            run("accuracy", [ANSWERS], partial(self._answer, model, [problem.text for problem in job.answered]))
        for methods in _by_mask(remaining):
            run("probe", methods, partial(self._probe, model, job, methods))
        for study in remaining.studies:
            run("prompt", [study], partial(self._study, model, study, job.arithmetic))
        return results

    def _plan(self, job: Job, methods: Sequence[Method]) -> Plan:
        mask = methods[0].mask
        if mask not in self._planners:
            self._planners[mask] = Planner(self._config, self._tokenizer, mask)
        return self._planners[mask](job.prompts, methods)

    def _answer(
        self, model: nn.Module, texts: list[str], team: Team, label: str | None, journal: Journal
    ) -> list[Arrays]:
        written = greedy_answers(model, self._tokenizer, texts, team, label, journal)
        return [{"written": np.array(json.dumps(written))}]

    def _probe(
        self, model: nn.Module, job: Job, methods: Sequence[Method], team: Team, label: str | None, journal: Journal
    ) -> Iterator[Arrays]:
        """For each method, the profiles of all prompts. A group's scores are dropped as soon as it has its profiles."""
        plan = self._plan(job, methods)
        probe = Probe(model, self._tokenizer, mask=methods[0].mask, arithmetic=job.arithmetic, team=team)
        packed = probe.packed()
        profiles: dict[int, Sequence[Profile]] = {}  # for each prompt, by method
        with progress(label, sum(plan.unshared_nodes)) as advance:
            for group, members in enumerate(plan.members):
                name = f"profiles of group {group}"
                if noted := team.from_first(partial(journal.get, name)):
                    found = unpack_profiles(noted)
                    advance(plan.unshared_nodes[group])
                else:
                    games = probe.games(packed, plan, group, methods, journal, advance)
                    found = [game.profile() for by_method in games for game in by_method]
                    journal.put(name, pack_profiles(found))
                    journal.drop(f"group {group}/")
                for i, index in enumerate(members):
                    profiles[index] = found[i * len(methods) : (i + 1) * len(methods)]
        for m in range(len(methods)):
            yield pack_profiles([profiles[index][m] for index in range(len(profiles))])

    def _study(
        self, model: nn.Module, study: Study, arithmetic: str, team: Team, label: str | None, journal: Journal
    ) -> list[Arrays]:
        prompt, method = study
        probe = Probe(model, self._tokenizer, **vars(method), arithmetic=arithmetic, team=team)
        plan = probe.plan([prompt])
        with progress(label, plan.unshared_nodes[0]) as advance:
            [[game]] = probe.games(probe.packed(), plan, 0, [method], journal, advance)
        tokens, positions = probe.by_position(prompt, list(study.masks.values())) if study.masks else ([], np.empty(0))
        [written] = greedy_answers(model, self._tokenizer, [prompt.text])
        texts = json.dumps({"continuation": written, "tokens": tokens})
        return [{"scores": game.scores, "positions": positions, "texts": np.array(texts)}]


def _by_mask(job: Job) -> list[list[Method]]:
    """The methods that share each forward pass."""
    masks = dict.fromkeys(method.mask for method in job.methods if job.probed)
    return [[method for method in job.methods if method.mask == mask] for mask in masks]
