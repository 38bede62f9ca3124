"""The pieces of an analysis that need a model. Each `run`s once into the cache, and is `read` from there."""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from focality.analysis.cache import Cache, kept
from focality.analysis.subjects import Weights
from focality.files import whole
from focality.games.interactions import Interactions
from focality.models.decoding import answer_nodes, greedy_answers
from focality.models.families import first_layer_is_blind
from focality.models.team import Team
from focality.probe.method import Method
from focality.probe.probe import Probe, make_plan
from focality.report.prompt_figures import PromptStudy
from focality.runs.tables import Tables, accuracy_table, probe_tables
from focality.tasks.task import Problem
from focality.tasks.words import Prompt


class Job(ABC):
    def __init__(self, weights: Weights, *paths: Path) -> None:
        self.weights, self.paths, self._tokenizer = weights, paths, weights.source.tokenizer

    def is_done(self) -> bool:
        return all(path.exists() for path in self.paths)

    @abstractmethod
    def nodes(self) -> int:
        """The size of the work."""

    @abstractmethod
    def run(self, model: Any, team: Team) -> None:
        """Every process takes part, and the first writes."""

    def _label(self, team: Team, work: str) -> str | None:
        return f"{self.weights.name}: {work}" if team.rank == 0 else None


class Answering(Job):
    def __init__(self, cache: Cache, weights: Weights, texts: Sequence[str]) -> None:
        super().__init__(weights, cache.path(weights.fingerprint, "answers", texts))
        self._texts = texts

    def nodes(self) -> int:
        return answer_nodes(self.weights.source.config, self._tokenizer, self._texts)

    def run(self, model: Any, team: Team) -> None:
        written = greedy_answers(model, self._tokenizer, self._texts, team, self._label(team, "accuracy"))
        if team.rank == 0:
            with whole(self.paths[0]) as scratch:
                scratch.write_text(json.dumps(written))

    def read(self) -> list[str]:
        return json.loads(self.paths[0].read_text())


class Probing(Job):
    """Methods that have one mask, and so share a forward pass. Its packs are kept until it is complete."""

    def __init__(
        self, cache: Cache, weights: Weights, problems: Sequence[Problem], methods: Sequence[Method], arithmetic: str
    ) -> None:
        self._problems, self._methods, self._arithmetic = problems, methods, arithmetic
        self._prompts = [problem.prompt for problem in problems]
        inputs = weights.fingerprint, self._prompts, [(p.task, p.template) for p in problems], arithmetic
        super().__init__(weights, *(cache.path(*inputs, method) for method in methods))
        self._packs = cache.path(*inputs, "packs", methods)

    def nodes(self) -> int:
        nodes = make_plan(self._tokenizer, self._prompts, self._methods[0].mask).nodes if self._prompts else 0
        return 2 * nodes if self._arithmetic == "float64" else nodes

    def run(self, model: Any, team: Team) -> None:
        probe = Probe(model, self._tokenizer, mask=self._methods[0].mask, arithmetic=self._arithmetic, team=team)
        results = probe.compare(self._prompts, self._methods, self._label(team, "probe"), partial(kept, self._packs))
        if team.rank == 0:
            for method, path in zip(self._methods, self.paths, strict=True):
                games = results.pop(0)  # so that only one method's interactions are in memory at a time
                if not path.exists():
                    Tables(accuracy_table([], []), *probe_tables(self._problems, games, method)).write(path)
            shutil.rmtree(self._packs, ignore_errors=True)

    def read(self, method: Method) -> Tables:
        return Tables.read(self.paths[self._methods.index(method)])


class Studying(Job):
    """One prompt's whole game, and the scores at every token with the words of each role masked."""

    def __init__(self, cache: Cache, weights: Weights, prompt: Prompt, method: Method, arithmetic: str) -> None:
        super().__init__(weights, cache.path(weights.fingerprint, "study", prompt, method, arithmetic))
        self._prompt, self._method, self._arithmetic = prompt, method, arithmetic
        self._masks = {
            f"{role} words masked": sum(1 << i for i, other in enumerate(prompt.roles) if other != role)
            for role in ("operand", "operator", "context")
            if role in prompt.roles and method.tap != "output"
        }

    def nodes(self) -> int:
        return make_plan(self._tokenizer, [self._prompt], self._method.mask).nodes

    def run(self, model: Any, team: Team) -> None:
        probe = Probe(model, self._tokenizer, **vars(self._method), arithmetic=self._arithmetic, team=team)
        [game] = probe([self._prompt], self._label(team, "prompt"))
        if team.rank == 0:
            subsets = list(self._masks.values())
            tokens, positions = probe.by_position(self._prompt, subsets) if subsets else ([], np.empty(0))
            with whole(self.paths[0]) as scratch, scratch.open("wb") as file:
                np.savez(file, scores=game.scores, tokens=np.array(tokens, str), positions=positions)

    def read(self, continuation: str, layer: int) -> PromptStudy:
        with np.load(self.paths[0]) as saved:
            return PromptStudy(
                target=self.weights.name,
                text=self._prompt.text,
                continuation=continuation,
                game=Interactions(self._prompt.words, self._prompt.roles, saved["scores"]),
                layer=layer,
                first_layer_is_blind=first_layer_is_blind(self.weights.source.config, self._method.tap),
                tokens=tuple(saved["tokens"].tolist()),
                by_position=dict(zip(self._masks, saved["positions"], strict=True)),
            )
