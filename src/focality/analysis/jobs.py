"""The jobs of an analysis. Each method queues some, and gives a function that reads their results later."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import pandas as pd

from focality.analysis.request import Request, other_methods
from focality.analysis.targets import Target
from focality.errors import InputError
from focality.games.interactions import Interactions
from focality.games.roles import Typology
from focality.journal import from_array
from focality.measure.job import Job, Study
from focality.measure.job_queue import JobQueue, Weights
from focality.measure.model_facts import ModelFacts
from focality.probe.effect_settings import EffectSettings
from focality.probe.method import EMBEDDING_MASKS, Method
from focality.report.patch_figures import PatchStudy
from focality.report.prompt_figures import PromptStudy
from focality.runs.about import About
from focality.runs.history import History
from focality.tasks.problem import Problem
from focality.tasks.shots import FormatSettings

_FROM_ITS_RUN = ("model_files", "start_adapter", "selections", "stages", "settings")


class Jobs:
    def __init__(self, request: Request, facts: ModelFacts, format: FormatSettings, effects: EffectSettings) -> None:
        self._request, self._facts, self._format, self._effects = request, facts, format, effects
        self.queue = JobQueue(facts, request.accelerator, request.devices)

    def history(
        self, target: Target, answered: Sequence[Problem], probed: Sequence[Problem], methods: Sequence[Method]
    ) -> Callable[[Method], History]:
        """Accuracy, answer effects and focality of each of the target's weights."""
        abouts = {method: self._about(target, method) for method in methods}
        job = Job(answered, probed, methods, self._request.arithmetic).and_effects(self._effects)
        results = {weights.moment: self.queue.add(weights, job) for weights in target.weights}

        def read(method: Method) -> History:
            facts = set(target.samples["fact"].unique())
            measured = {moment: found.tables(method, facts).at(moment) for moment, found in results.items()}
            blind = any(found.first_layer_is_blind(method) for found in results.values())
            about = abouts[method].model_copy(update={"first_layer_is_blind": blind})
            return History.of(target.name, about, target.samples, measured)

        return read

    def study(self, target: Target, problem: Problem, method: Method) -> Callable[[], PromptStudy]:
        """One prompt close up, with the target's last weights."""
        weights, about, study = target.weights[-1], self._about(target, method), Study(problem, method)
        if (layer := self._request.layer or about.layers) > about.layers:
            raise InputError(f"There is no layer {layer}: under {method.score}, {target.name} has {about.layers}.")
        results = self.queue.add(weights, Job(arithmetic=self._request.arithmetic, studies=[study]))

        def read() -> PromptStudy:
            found = results.found[study]
            texts = from_array(found["texts"])
            prompt, sequence = problem.prompt, texts["read"] | {"token_ids": tuple(texts["read"]["token_ids"])}
            return PromptStudy(
                target=weights.name,
                text=prompt.text,
                continuation=texts["continuation"],
                game=Interactions(prompt.words, prompt.roles, found["scores"], **sequence),
                layer=layer,
                first_layer_is_blind=results.first_layer_is_blind(study),
                tokens=tuple(texts["tokens"]),
                by_position=dict(zip(study.masks, found["positions"], strict=True)),
                method=f"{method}; format {self._format}",
            )

        return read

    def patching(self, weights: Sequence[Weights], problems: Sequence[Problem]) -> Callable[[], list[PatchStudy]]:
        """Each of the weights, and their change from the ones before if those have the same base model."""
        job = Job(arithmetic=self._request.arithmetic, patched=problems, sites=self._request.sites)
        results = {each: self.queue.add(each, job) for each in weights if problems}

        def read() -> list[PatchStudy]:
            studies = {each: PatchStudy(each.name, found.patching()) for each, found in results.items()}
            alike = [(first, second) for first, second in pairwise(studies) if first.base == second.base]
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

    def _about(self, target: Target, method: Method) -> About:
        fields = {name: getattr(target.about, name) for name in _FROM_ITS_RUN if target.about}
        fields |= {"prompt_format": self._format, "effects": self._effects}
        fields["untuned"] = not any(weights.adapter for weights in target.weights)
        return self._facts.about(target.weights[0].base, method).model_copy(update=fields)
