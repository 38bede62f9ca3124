"""Running a job on a model."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from focality.games.interactions import Interactions
from focality.journal import Arrays, Journal, to_array
from focality.measure.cache import Cache, key_of
from focality.measure.cost import Cost, bytes_of_games, head_rows, require_room
from focality.measure.job import (
    ANSWERS,
    EFFECTS,
    PATCHES,
    Item,
    Job,
    Results,
    Study,
    pack_probed,
    pack_route,
    route_in,
    unpack_probed,
)
from focality.models.check import CheckedModel
from focality.models.decoding import answer_nodes, greedy_answers
from focality.models.parts import Parts
from focality.models.route import worst
from focality.models.tokens import texts_of
from focality.probe.coalitions import Coalitions, as_subsets
from focality.probe.effect_pass import answer_effects
from focality.probe.effect_plan import EffectPlan
from focality.probe.method import Method
from focality.probe.patch_pairs import find_pairs
from focality.probe.patch_sites import taps_of
from focality.probe.patching import patch, patch_nodes
from focality.probe.planner import Planner, shared_passes
from focality.probe.probe import Probe
from focality.runs.frames import to_parquet
from focality.runs.tables import ProbedPrompt
from focality.tasks.problem import Problem
from focality.team import Team
from focality.terminal import progress


class Measurer:
    """For the models that have these parts and this tokenizer. It keeps its plans from one call to the next."""

    def __init__(self, parts: Parts, tokenizer: Any) -> None:
        self._parts, self._tokenizer = parts, tokenizer
        self._planner = Planner(parts, tokenizer)
        self._effect_plan: tuple[str, EffectPlan] | None = None

    def cost(self, job: Job) -> Cost:
        """It needs no weights, and refuses a job that cannot run."""
        answered = [*job.answered, *(study.problem for study in job.studies)]
        answering = answer_nodes(self._parts, self._tokenizer, answered) if answered else 0
        work = [(self._planner(job.probed, methods), methods) for methods in _by_pass(job)]
        sampled = [(self._coalitions(study), study.method) for study in job.studies if study.sample]
        for problem, method, _ in (study for study in job.studies if not study.sample):
            work.append((Planner(self._parts, self._tokenizer)([problem], [method]), [method]))
        plans = [plan for plan, _ in work]
        scored = [(prompt, prompt.subsets, methods) for plan, methods in work for prompt in plan.encoded.values()]
        scored += [(each.encoded, each.count, [method]) for each, method in sampled]
        game_bytes = sum(map(bytes_of_games, plans)) * job.keeps_games
        require_room(plans, game_bytes)
        return Cost(
            answering=answering,
            probing=sum(plan.estimated_nodes for plan in plans) + sum(each.nodes for each, _ in sampled),
            effects=self._plan_effects(job).nodes if job.with_effects else 0,
            patching=self._patch_nodes(job) if job.patched else 0,
            head_rows=sum(head_rows(prompt, cells, methods, self._parts.layers) for prompt, cells, methods in scored),
            game_bytes=game_bytes,
            arithmetic=job.arithmetic,
            left_out=list({index: why for plan in plans for index, why in plan.left_out.items()}.values()),
        )

    def measure(self, model: nn.Module, job: Job, weights: str, cache: Cache, team: Team, label: str) -> Results:
        """Every process of the team takes part and gets the results. Only the first uses the cache or shows progress.

        `weights` is the model's fingerprint. Whatever the cache has under it is not computed again, and that includes
        the pieces of a measurement that was killed.
        """
        cache = cache if team.rank == 0 else Cache()
        results = Results(job, team.from_first(lambda: job.recall(weights, cache).found))
        remaining, checked = results.remaining(), CheckedModel(model)

        def run(what: str, items: Sequence[Item], compute: Any) -> None:
            keys = [job.key(weights, item) for item in items]
            with cache.journal(key_of(keys)) as journal:
                found = compute(team, f"{label}: {what}" if team.rank == 0 else None, journal)
                for item, key, arrays in zip(items, keys, found, strict=True):
                    arrays["blind"] = np.array(_first_layer_is_blind(checked, item))
                    cache.write(key, arrays)
                    results.found[item] = arrays

        if remaining.answered:
            run("accuracy", [ANSWERS], partial(self._answer, checked, job.answered))
        if remaining.with_effects:
            run("answer effects", [EFFECTS], partial(self._effects, checked, job))
        if remaining.patched:
            run("patching", [PATCHES], partial(self._patch, checked, job))
        for methods in _by_pass(remaining):
            run("probe", methods, partial(self._probe, checked, job, methods))
        for study in remaining.studies:
            run("prompt", [study], partial(self._study, checked, study, job.arithmetic))
        return results

    def _answer(
        self, model: CheckedModel, problems: Sequence[Problem], team: Team, label: str | None, journal: Journal
    ) -> list[Arrays]:
        answers = greedy_answers(model, self._tokenizer, problems, team, label, journal)
        return [{"texts": to_array(answers)} | pack_route(model.route)]

    def _plan_effects(self, job: Job) -> EffectPlan:
        key = job.key("", EFFECTS)
        if self._effect_plan is None or self._effect_plan[0] != key:
            self._effect_plan = key, EffectPlan(self._tokenizer, job.with_effects, job.effects)
        return self._effect_plan[1]

    def _effects(self, model: CheckedModel, job: Job, team: Team, label: str | None, journal: Journal) -> list[Arrays]:
        plan = self._plan_effects(job)
        effects = answer_effects(model, plan, job.arithmetic, team, label, journal)
        has_template = [problem.origin is not None for problem in job.with_effects]
        found = {"effects": effects[has_template], "left_out": to_array(list(plan.left_out.items()))}
        found["grids"] = to_array([(index, grid.name) for grid in plan.grids for index in grid.members])
        return [found | pack_route(model.route)]

    def _patch_nodes(self, job: Job) -> int:
        taps = taps_of(job.sites, self._parts)
        return patch_nodes(find_pairs(self._tokenizer, job.patched), len(taps), self._parts.layers)

    def _patch(self, model: CheckedModel, job: Job, team: Team, label: str | None, journal: Journal) -> list[Arrays]:
        pairs, taps = find_pairs(self._tokenizer, job.patched), taps_of(job.sites, self._parts)
        found = patch(model, pairs, taps, job.arithmetic, team, label, journal)
        tables = {name: np.frombuffer(to_parquet(table), np.uint8) for name, table in found._asdict().items()}
        return [tables | pack_route(model.route)]

    def _probe(
        self, model: CheckedModel, job: Job, methods: Sequence[Method], team: Team, label: str | None, journal: Journal
    ) -> Iterator[Arrays]:
        """For each method, the profiles of all prompts. A group's scores are dropped as soon as it has its profiles."""
        plan = self._planner(job.probed, methods)
        probe = Probe(model.inner, self._tokenizer, mask=methods[0].mask, arithmetic=job.arithmetic, team=team)
        passes = probe.passes(model, plan.work)
        probed: dict[int, Sequence[ProbedPrompt]] = {}  # for each prompt, by method
        with progress(label, sum(plan.unshared_nodes)) as advance:
            for group, members in enumerate(plan.members):
                name = f"profiles of group {group}"
                if noted := team.from_first(partial(journal.get, name)):
                    found = list(unpack_probed(noted).values())
                    probe.route = worst([probe.route, route_in(noted)])
                    advance(plan.unshared_nodes[group])
                else:
                    games = probe.games(passes, plan, group, methods, journal, advance)
                    found = [_reduced(game, job.keeps_games) for by_method in games for game in by_method]
                    journal.put(name, pack_probed(dict(enumerate(found))) | pack_route(probe.route))
                    journal.drop(f"group {group}/")
                for i, index in enumerate(members):
                    probed[index] = found[i * len(methods) : (i + 1) * len(methods)]
        common = {"left_out": to_array(list(plan.left_out.items()))} | pack_route(probe.route)
        for m in range(len(methods)):
            yield pack_probed({index: probed[index][m] for index in sorted(probed)}) | common

    def _coalitions(self, study: Study) -> Coalitions:
        assert study.sample is not None
        return self._planner.coalitions(study.problem, study.method, as_subsets(study.sample.kept, study.problem))

    def _study(
        self, model: CheckedModel, study: Study, arithmetic: str, team: Team, label: str | None, journal: Journal
    ) -> list[Arrays]:
        probe = Probe(model.inner, self._tokenizer, **vars(study.method), arithmetic=arithmetic, team=team)
        if study.sample:
            coalitions = self._coalitions(study)
            scored = probe.scored(model, coalitions, label, journal)
            [sequence] = texts_of(self._tokenizer, [coalitions.encoded.ids])
            read = {"sequence": sequence, "target": probe.token_text(scored.explained)}
            read["contrast"] = probe.token_text(scored.contrast)
            found, texts = {"scores": scored.scores}, dict[str, Any](read=read)
        else:
            found, texts = _whole_game(probe, model, study, label, journal)
        [continuation] = greedy_answers(model, self._tokenizer, [study.problem])
        return [found | {"texts": to_array(texts | {"continuation": continuation.written})} | pack_route(probe.route)]


def _whole_game(
    probe: Probe, model: CheckedModel, study: Study, label: str | None, journal: Journal
) -> tuple[Arrays, dict[str, Any]]:
    plan = probe.plan([study.problem])
    passes, masks = probe.passes(model, plan.work), list(study.masks.values())
    with progress(label, plan.unshared_nodes[0]) as advance:
        [[game]] = probe.games(passes, plan, 0, [study.method], journal, advance)
    tokens, positions = probe.by_position(study.problem, masks, passes) if masks else ([], np.empty(0))
    read = {name: getattr(game, name) for name in ("token_ids", "sequence", "target", "contrast")}
    return {"scores": game.scores, "positions": positions}, {"tokens": tokens, "read": read}


def _first_layer_is_blind(model: CheckedModel, item: Item) -> bool:
    method = item.method if isinstance(item, Study) else item
    return isinstance(method, Method) and model.first_layer_is_blind(method.tap)


def _reduced(game: Interactions, keeps_scores: bool) -> ProbedPrompt:
    found = ProbedPrompt(game.profile(), game.sequence, game.target, game.contrast)
    return (
        found._replace(token_ids=list(map(int, game.token_ids)), scores=game.scores.ravel()) if keeps_scores else found
    )


def _by_pass(job: Job) -> list[list[Method]]:
    """The methods that share each forward pass."""
    return list(shared_passes(job.methods, job.probed).values()) if job.probed else []
