"""The problems of each template of a task, in an order that depends on the seed and the template alone."""

import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from focality.tasks.answers import Answer
from focality.tasks.problem import Problem
from focality.tasks.prompt_files import with_majorities
from focality.tasks.task import Task, Template
from focality.tasks.wordings import Origin, Wording, wordings_of

MAX_CANDIDATES = 2**22  # for each template; a larger grid of operands is sampled, not searched whole


class Limits(NamedTuple):
    """Of the problems of a template. A table's rows have none."""

    least: int
    most: int  # of each operand
    max_result: float = np.inf  # of its absolute value

    def is_sampled(self, operands: int) -> bool:
        return (self.most - self.least + 1) ** operands > MAX_CANDIDATES


class Pool(Protocol):
    name: str

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Problem]: ...

    def majority(self) -> Answer | None:
        """The most common answer."""


def pools(task: Task, seed: Sequence[int], limits: Limits) -> Iterator[Pool]:
    """One at a time, since a template's takes a moment to make."""
    wordings = wordings_of(task)
    for template in task.templates:
        yield TemplatePool(wordings[template.name], template, seed, limits)
    by_template: dict[str, list[Problem]] = {}
    for problem in task.table():
        by_template.setdefault(problem.template, []).append(problem)
    for name, problems in by_template.items():
        yield _RowPool(name, problems, seed)


def _generator(seed: Sequence[int], template: str) -> np.random.Generator:
    return np.random.default_rng([*seed, zlib.crc32(template.encode())])


@lru_cache(maxsize=1)
def _candidates(operands: int, limits: Limits) -> np.ndarray:
    """[rows, operands]. A row may come twice where the grid is sampled."""
    if limits.is_sampled(operands):
        return np.random.default_rng(0).integers(limits.least, limits.most + 1, (operands, MAX_CANDIDATES)).T
    return np.indices([limits.most - limits.least + 1] * operands).reshape(operands, -1).T + limits.least


class TemplatePool:
    def __init__(self, wording: Wording, template: Template, seed: Sequence[int], limits: Limits) -> None:
        self.name, self._wording, self._template = template.name, wording, template
        self._candidates = _candidates(len(template.arithmetic.operands), limits)
        results, valid = wording.task.results(template, self._candidates)
        valid &= np.abs(results) <= limits.max_result
        self._valid = _generator(seed, self.name).permutation(np.flatnonzero(valid).astype(np.int32))

    def __len__(self) -> int:
        return len(self._valid)

    def majority(self) -> int:
        """The smallest, of several."""
        results, _ = self._template.arithmetic.whole_results(self._candidates[self._valid])
        answers, counts = np.unique(results, return_counts=True)
        return int(answers[counts.argmax()])

    def __iter__(self) -> Iterator[Problem]:
        template, formula = self._template, self._template.arithmetic
        index = self._wording.templates.index(template)
        for start in range(0, len(self), 128):
            rows = self._candidates[self._valid[start : start + 128]]
            answers, _ = formula.whole_results(rows)
            for row, answer, fact in zip(rows.tolist(), answers.tolist(), formula.facts(rows), strict=True):
                origin = Origin(self._wording, (index, *row))
                yield self._wording.task.problem(template.fill(row), answer, self.name, fact, origin=origin)


class _RowPool:
    def __init__(self, name: str, problems: Sequence[Problem], seed: Sequence[int]) -> None:
        self.name = name
        self._problems = [problems[i] for i in _generator(seed, name).permutation(len(problems)).tolist()]

    def __len__(self) -> int:
        return len(self._problems)

    def __iter__(self) -> Iterator[Problem]:
        return iter(self._problems)

    def majority(self) -> Answer | None:
        return with_majorities(self._problems)[0].majority
