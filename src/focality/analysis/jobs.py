"""The jobs of an analysis. Each method queues some, and gives a function that reads their results later."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise

import pandas as pd

from focality.analysis.request import Request, other_methods
from focality.analysis.targets import Target
from focality.errors import InputError
from focality.games.roles import Typology
from focality.measure.job import Job
from focality.measure.job_queue import JobQueue
from focality.measure.model_facts import ModelFacts
from focality.models.location import ModelLocation
from focality.probe.effect_settings import EffectSettings
from focality.probe.method import EMBEDDING_MASKS, Method
from focality.report.patch_figures import PatchStudy
from focality.runs.about import About
from focality.runs.history import History
from focality.tasks.problem import Problem
from focality.tasks.shots import FormatSettings
from focality.terminal import say

_FROM_ITS_RUN = ("model_files", "start_adapter", "selections", "stages", "settings", "shape")
_KEPT_TABLES = 8  # of a target's moments. The others are made again, since a long timeline's would fill the memory


class Jobs:
    def __init__(self, request: Request, facts: ModelFacts, format: FormatSettings, effects: EffectSettings) -> None:
        self._request, self._facts, self._format, self._effects = request, facts, format, effects
        self.queue = JobQueue(facts, request.accelerator, request.devices)

    def history(
        self, target: Target, answered: Sequence[Problem], probed: Sequence[Problem], methods: Sequence[Method]
    ) -> Callable[[Method], History]:
        """Accuracy, answer effects and focality of each of the target's weights."""
        abouts = {method: self.about(target, method) for method in methods}
        job = Job(answered, probed, methods, self._request.arithmetic).and_effects(self._effects)
        results = {each.moment: self.queue.add(each, job, may_vanish=bool(target.axis)) for each in target.weights}
        for moment, fingerprint in target.deleted.items():
            results[moment] = job.recall(fingerprint, self._facts.cache)
            if results[moment].remaining().items:
                say(f"{target.name}: step {moment.step} is left out. It was deleted, and these results are not cached.")

        def read(method: Method) -> History:
            moments = [moment for moment in target.moments if not results[moment].remaining().items]
            blind = any(results[moment].first_layer_is_blind(method) for moment in moments)
            about = abouts[method].model_copy(update={"first_layer_is_blind": blind})
            facts = set(target.samples["fact"].unique()) if about.is_from_train else None
            tables = lru_cache(_KEPT_TABLES)(lambda moment: results[moment].tables(method, facts).at(moment))
            return History(target.name, about, target.samples, moments, tables)

        return read

    def patching(self, targets: Sequence[Target], problems: Sequence[Problem]) -> Callable[[], list[PatchStudy]]:
        """Each of their weights, and its change from the ones before if those are of the same target or base model."""
        job = Job(arithmetic=self._request.arithmetic, patched=problems, sites=self._request.sites)
        owners = {weights: target.name for target in targets for weights in target.milestones}
        results = {each: self.queue.add(each, job) for each in owners if problems}

        def read() -> list[PatchStudy]:
            studies = {each: PatchStudy(each.name, found.patching()) for each, found in results.items()}
            alike = [(a, b) for a, b in pairwise(studies) if a.base == b.base or owners[a] == owners[b]]
            return [*studies.values(), *(studies[second].minus(studies[first]) for first, second in alike)]

        return read

    def noise(self, target: Target, probed: Sequence[Problem], method: Method) -> Callable[[], pd.DataFrame]:
        """Noise grows with the number of words, so one prompt of each length is run in float64 as well."""
        sample = {len(problem.prompt.words): problem for problem in reversed(probed)}
        ours, exact = (
            self.queue.add(target.weights[-1], Job((), list(sample.values()), [method], arithmetic))
            for arithmetic in (self._request.arithmetic, "float64")
        )

        def read() -> pd.DataFrame:
            table = ours.tables(method).focality
            table["error"] = (table["value"] - exact.tables(method).focality["value"]).abs()
            table = table[table["layer"] > ours.first_layer_is_blind(method)]
            rows = []
            for words, problem in sorted(sample.items()):
                own = table[table["prompt"] == problem.text]
                is_type = own["group"].isin(Typology.of(problem.prompt.roles).types)
                rows.append((target.name, words, own["error"][is_type].max(), own["error"][~is_type].max()))
            return pd.DataFrame(rows, columns=["target", "words", "error of R", "error of κ"])

        return read

    def sensitivity_methods(self, targets: Sequence[Target], base: Method, taps: Sequence[str]) -> list[Method]:
        """The word-like mask " _" is tried only if it is one token for every model."""
        underscore = all(self._facts.is_one_token(target.weights[0].base, " _") for target in targets)
        return other_methods(base, [None, *EMBEDDING_MASKS, *[" _"] * underscore], taps)

    def about(self, target: Target, method: Method) -> About:
        fields = {name: getattr(target.about, name) for name in _FROM_ITS_RUN if target.about and not target.axis}
        fields |= {"axis": target.axis or "epoch", "notes": tuple(target.notes)}
        fields |= {"prompt_format": self._format, "effects": self._effects}
        fields["untuned"] = not (target.axis or any(weights.adapter for weights in target.weights))
        if target.axis:
            self._require_alike(target, method)
        return self._facts.about(target.weights[0].base, method).model_copy(update=fields)

    def _require_alike(self, timeline: Target, method: Method) -> None:
        """Its curves join each layer, and each answer's token, from one moment to the next."""

        def traits(base: ModelLocation) -> dict[str, object]:
            about, tokens = self._facts.about(base, method), self._facts.sample_tokens(base)
            return {"number of layers": about.layers, "mask token": about.mask_token, "tokenizer": tokens}

        first, *others = {weights.base: weights for weights in reversed(timeline.weights)}.values()
        for other in others:
            for name, value in traits(other.base).items():
                if value != traits(first.base)[name]:
                    raise InputError(
                        f"{other.base.name} and {first.base.name} differ in their {name}, so they cannot be on one "
                        "timeline. Check any --base-model, or give them as separate targets to compare them."
                    )
