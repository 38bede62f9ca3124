"""One `--prompt` with one set of weights. Each method queues a job, and gives a function that reads it later."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from focality.analysis.request import Request
from focality.errors import InputError, blaming
from focality.games import and_or
from focality.games.interactions import Interactions
from focality.games.naming import labels_of
from focality.journal import Arrays, from_array
from focality.measure.cache import Cache
from focality.measure.job import Job, Results, Study
from focality.measure.job_queue import JobQueue, Weights
from focality.report.prompt_figures import PromptStudy
from focality.runs.about import About
from focality.runs.readings import Reading, explanation
from focality.stats.word_values import WordStudy
from focality.tasks.problem import Problem
from focality.tasks.shots import FormatSettings
from focality.tasks.words import shorten
from focality.terminal import say

if TYPE_CHECKING:
    from focality.games.estimates import CoalitionSample, Estimates


@dataclass(frozen=True)
class CloseUp:
    request: Request
    about: About
    weights: Weights
    problem: Problem

    def __post_init__(self) -> None:
        if self.layer > self.about.layers:
            raise InputError(
                f"There is no layer {self.layer}: under {self.about.method.score}, {self.weights.name} has "
                f"{self.about.layers}."
            )

    @property
    def layer(self) -> int:
        return self.request.layer or self.about.layers

    def study(self, queue: JobQueue, cache: Cache) -> Callable[[], PromptStudy]:
        """Its exact game."""
        study, prompt = Study(self.problem, self.about.method), self.problem.prompt
        results = self._queued(queue, study)

        def read() -> PromptStudy:
            found = results.found[study]
            texts = from_array(found["texts"])
            sequence = texts["read"] | {"token_ids": tuple(texts["read"]["token_ids"])}
            game = Interactions(prompt.words, prompt.roles, found["scores"], **sequence)
            return PromptStudy(
                target=self.weights.name,
                text=prompt.text,
                continuation=texts["continuation"],
                game=game,
                layer=self.layer,
                first_layer_is_blind=results.first_layer_is_blind(study),
                tokens=tuple(texts["tokens"]),
                by_position=dict(zip(study.masks, found["positions"], strict=True)),
                method=self._method(self.about.prompt_format),
                and_or=self._and_or(game, cache),
                notes=self._notes(game),
            )

        return read

    def word_study(self, queue: JobQueue, cache: Cache) -> Callable[[], WordStudy]:
        """Estimates for each of its words. Another layer needs no other coalitions, and so finds them in the cache."""
        from focality.games.estimates import CoalitionSample  # shapiq takes seconds to import

        assert self.request.budget is not None
        prompt = self.problem.by_word
        with blaming(f"For {shorten(prompt.text)}", InputError):
            sample = CoalitionSample(len(prompt.players), self.request.budget, self.request.seed or 0)
        study = Study(self.problem, self.about.method, sample)
        results = self._queued(queue, study)

        def read() -> WordStudy:
            found = results.found[study]
            texts = from_array(found["texts"])
            read = texts["read"]
            return WordStudy(
                target=self.weights.name,
                text=prompt.text,
                continuation=texts["continuation"],
                reading=Reading("", read["sequence"], explanation(read["target"], read["contrast"])),
                labels=labels_of(prompt.words),
                roles=prompt.roles,
                layer=self.layer,
                layers=self.about.layers,
                estimates=self._estimates(sample, found["scores"][self.layer - 1], cache),
                method=self._method(self.about.prompt_format.model_copy(update={"players": None})),
            )

        return read

    def _queued(self, queue: JobQueue, study: Study) -> Results:
        return queue.add(self.weights, Job(arithmetic=self.request.arithmetic, studies=[study]))

    def _method(self, format: FormatSettings) -> str:
        return f"{self.about.method}; format {format}"

    def _estimates(self, sample: "CoalitionSample", scores: np.ndarray, cache: Cache) -> "Estimates":
        from focality.games.estimates import Estimates

        def estimate() -> Arrays:
            say(f"{self.weights.name}: estimating {sample.players} words and their pairs.")
            return _arrays(sample.estimates(scores))

        return Estimates(**_fields(cache.remember(estimate, "estimates", sample, scores.tobytes())))

    def _and_or(self, game: Interactions, cache: Cache) -> and_or.AndOr | None:
        if not self.request.rules or len(game.words) > and_or.MAX_PLAYERS:
            return None
        tolerance = and_or.TOLERANCE if self.request.tolerance is None else self.request.tolerance

        def solve() -> Arrays:
            if len(game.words) > 10:
                say(f"{self.weights.name}: solving the rules of {len(game.words)} players, in up to a minute.")
            with blaming("Add --no-rules to get the rest of the report", ArithmeticError):
                return _arrays(game.and_or(self.layer, tolerance))

        scores = game.scores[self.layer - 1].tobytes()
        return and_or.AndOr(**_fields(cache.remember(solve, "and-or", scores, tolerance)))

    def _notes(self, game: Interactions) -> list[str]:
        notes, players, most = [], len(game.words), and_or.MAX_PLAYERS
        if self.problem.is_grouped:
            words = len(self.problem.by_word.words)
            notes.append(f"Its {words} words are grouped into {players} players: {' | '.join(game.labels)}")
        if self.request.rules and players > most:
            notes.append(f"AND and OR rules take at most {most} players. To get them, add --players {most}.")
        return notes


def _arrays(result: NamedTuple) -> Arrays:
    """For the cache. A field that is None is left to its default."""
    return {name: np.array(value) for name, value in result._asdict().items() if value is not None}


def _fields(arrays: Arrays) -> dict[str, Any]:
    return {name: array if array.ndim else array.item() for name, array in arrays.items()}
