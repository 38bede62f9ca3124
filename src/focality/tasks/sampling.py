"""Held-out prompts, and training samples that never repeat one."""

import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice, zip_longest
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, model_validator

from focality.errors import InputError
from focality.tasks.task import Checked, Problem, Task, Template

HELD_OUT_MAX_OPERAND = 9
MAX_CANDIDATES = 2**22  # for each template; a larger grid of operands is sampled, not searched whole
_HELD_OUT, _TRAINING = 0, 1  # separate random streams


@lru_cache(maxsize=1)
def _candidates(operands: int, max_operand: int) -> np.ndarray:
    """[rows, operands]. A row may come twice where the grid is sampled."""
    if max_operand**operands <= MAX_CANDIDATES:
        return np.indices([max_operand] * operands).reshape(operands, -1).T + 1
    return np.random.default_rng(0).integers(1, max_operand + 1, (operands, MAX_CANDIDATES)).T


class Pool:
    """The valid problems of a template, in an order that depends on the seed and the template alone."""

    def __init__(
        self, task: Task, template: Template, seed: Sequence[int], max_operand: int, max_result: float = np.inf
    ) -> None:
        self._task, self._template = task, template
        self._candidates = _candidates(len(template.arithmetic.operands), max_operand)
        results = template.arithmetic.whole_results(self._candidates)
        rng = np.random.default_rng([*seed, zlib.crc32(template.name.encode())])
        self._valid = rng.permutation(np.flatnonzero((results > 0) & (results <= max_result)).astype(np.int32))

    def __len__(self) -> int:
        return len(self._valid)

    def majority(self) -> int:
        """The most common answer; the smallest, of several."""
        results = self._template.arithmetic.whole_results(self._candidates[self._valid])
        answers, counts = np.unique(results, return_counts=True)
        return int(answers[counts.argmax()])

    def __iter__(self) -> Iterator[Problem]:
        task, template, formula = self._task, self._template, self._template.arithmetic
        for start in range(0, len(self), 128):
            rows = self._candidates[self._valid[start : start + 128]]
            answers = formula.whole_results(rows).tolist()
            for row, answer, fact in zip(rows.tolist(), answers, formula.facts(rows), strict=True):
                yield Problem(template.fill(row), answer, task.name, template.name, fact, task.operator_words)


def _unseen(problems: Iterator[Problem], seen: set[str]) -> Iterator[Problem]:
    for problem in problems:
        if problem.text not in seen:
            seen.add(problem.text)
            yield problem


def held_out(task: Task, per_template: int) -> list[Problem]:
    """The first prompts of each template's fixed list, with operands from 1 to 9."""
    problems: list[Problem] = []
    seen: set[str] = set()
    for template in task.templates:
        pool = Pool(task, template, [_HELD_OUT], HELD_OUT_MAX_OPERAND)
        found = list(islice(_unseen(iter(pool), seen), per_template))
        if len(found) < per_template:
            raise InputError(
                f"Template {template.name} has only {len(found)} valid problems with operands from 1 to "
                f"{HELD_OUT_MAX_OPERAND}, fewer than the {per_template} held-out prompts asked for."
            )
        majority = pool.majority()
        problems += [replace(problem, majority=majority) for problem in found]
    return problems


def matches(name: str, patterns: Collection[str] | None) -> bool:
    """Whether a template is chosen by these names or patterns such as `add_*`. None chooses all."""
    return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)


class Selection(Checked):
    """A task, and which of its held-out prompts are answered and probed. Counts are for each template."""

    task: Task
    held_out: PositiveInt
    probe_prompts: NonNegativeInt
    probe_templates: tuple[str, ...] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.probe_prompts > self.held_out:
            raise ValueError(f"probe_prompts is {self.probe_prompts}, but only {self.held_out} are held out")
        require_matches(self.probe_templates, [self.task])
        return self

    def problems(self) -> tuple[list[Problem], list[Problem]]:
        """Those to answer, and the part of them to probe."""
        answered = held_out(self.task, self.held_out)
        first = (problem for i, problem in enumerate(answered) if i % self.held_out < self.probe_prompts)
        return answered, [problem for problem in first if matches(problem.template, self.probe_templates)]


def require_matches(patterns: Collection[str] | None, tasks: Sequence[Task]) -> None:
    names = [template.name for task in tasks for template in task.templates]
    for pattern in patterns or ():
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(f"No template matches {pattern!r}. There are: {', '.join(names)}.")


def select(selections: Sequence[Selection], trained: Collection[str] = ()) -> tuple[list[Problem], list[Problem]]:
    """The problems to answer and to probe for all tasks, less the prompts that were `trained` on."""
    parts = [selection.problems() for selection in selections]
    answered, probed = ([p for part in parts for p in part[i] if p.text not in trained] for i in (0, 1))
    return answered, probed


@dataclass(frozen=True)
class Sampler:
    """Draws training samples, none of which is held out."""

    held_out: Sequence[Problem]
    seed: int = 0
    max_operand: int = 100
    max_result: int = 1000
    hold_out_facts: bool = False

    def __call__(self, task: Task, count: int) -> list[Problem]:
        """Distinct samples, dealt from the templates in turn, so that any first part is spread evenly too."""
        pools = [Pool(task, t, [_TRAINING, self.seed], self.max_operand, self.max_result) for t in task.templates]
        seen = {problem.text for problem in self.held_out}
        banned = {problem.fact for problem in self.held_out if self.hold_out_facts}
        streams = [_unseen((p for p in pool if p.fact not in banned), seen) for pool in pools]
        available, which = sum(map(len, pools)), "in all"
        if count <= available or available < 100_000:  # counting a large pool exactly is not worth the wait
            samples = list(islice((p for turn in zip_longest(*streams) for p in turn if p), count))
            if len(samples) == count:
                return samples
            available, which = len(samples), f"besides the held-out {'facts' if banned else 'prompts'}"
        raise InputError(
            f"Task {task.name} needs {count:,} training samples, but only {available:,} exist {which}. "
            f"Lower tasks.{task.name}.samples, or raise data.max_operand ({self.max_operand}) "
            f"or data.max_result ({self.max_result})."
        )
