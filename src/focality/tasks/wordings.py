"""Wordings: the templates that stand for each other when a problem's operation is exchanged.

A point is a problem of a wording, as the numbers (template, *operands). Its factors are the columns that can vary.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from focality.tasks.problem import Problem
from focality.tasks.task import Task, Template

OPERATION = 0  # its column in a point
_FIRST_SIGN = 0xE000  # of the characters for private use


@dataclass(frozen=True, eq=False)
class Wording:
    task: Task
    templates: tuple[Template, ...]
    operations: tuple[str, ...]  # of each template

    @property
    def operands(self) -> tuple[str, ...]:
        return self.templates[0].arithmetic.operands

    @cached_property
    def factors(self) -> dict[int, str]:
        """The names of the columns that have more than one value."""
        least, most = self.task.held_out_operands
        operation = {OPERATION: "operation"} if len(set(self.operations)) > 1 else {}
        return operation | (dict(enumerate(self.operands, 1)) if least < most else {})

    @cached_property
    def key(self) -> str:
        """All that decides its grid."""
        task, texts = self.task, [(template.formula, template.text) for template in self.templates]
        return repr((texts, task.held_out_operands, task.allow_zero, task.allow_negative))

    @property
    def size(self) -> int:
        """Of its grid."""
        least, most = self.task.held_out_operands
        return len(self.templates) * (most - least + 1) ** len(self.operands)

    def grid(self) -> np.ndarray:
        """[points, columns]: every template with every combination of held-out operands, valid or not."""
        least, most = self.task.held_out_operands
        shape = len(self.templates), *[most - least + 1] * len(self.operands)
        points = np.indices(shape).reshape(len(shape), -1).T
        points[:, 1:] += least
        return points

    def draw(self, count: int) -> np.ndarray:
        """So many points of the grid, always the same ones. The operations take turns."""
        rng, (least, most) = np.random.default_rng(0), self.task.held_out_operands
        turns = np.resize(rng.permutation(list(dict.fromkeys(self.operations))), count)
        chances = rng.random((count, len(self.templates))) * (turns[:, None] == np.array(self.operations))
        operands = rng.integers(least, most + 1, (count, len(self.operands)))
        return np.column_stack([chances.argmax(1), operands])

    def weights(self, points: np.ndarray) -> np.ndarray:
        """They add up to 1, and give the same share to each operation among the points."""
        operations = np.array(self.operations)[points[:, OPERATION]]
        _, operation, counts = np.unique(operations, return_inverse=True, return_counts=True)
        return 1 / (len(counts) * counts[operation])

    def solved(self, points: np.ndarray) -> list[tuple[list[int], int]]:
        """The points that are valid problems, in their order, each with its answer."""
        answers = np.full(len(points), None)
        for index, template in enumerate(self.templates):
            [own] = (points[:, OPERATION] == index).nonzero()
            results, valid = self.task.results(template, points[own, 1:])
            answers[own[valid]] = results[valid].tolist()
        return [(point, answer) for point, answer in zip(points.tolist(), answers, strict=True) if answer is not None]

    def problem(self, point: Sequence[int], answer: int, like: Problem) -> Problem:
        """In the format of another."""
        return replace(like, source=Origin(self, tuple(point)).source, answer=answer, contrast=None, origin=None)


class Origin(NamedTuple):
    """Where a problem from a template lies in its wording."""

    wording: Wording
    point: tuple[int, ...]

    @property
    def operation(self) -> str:
        return self.wording.operations[self.point[OPERATION]]

    @property
    def source(self) -> str:
        return self.wording.templates[self.point[OPERATION]].fill(self.point[1:])

    @property
    def key(self) -> tuple[object, ...]:
        return self.wording.key, self.point

    def operand_at(self) -> dict[int, str]:
        """For each character of the problem's text that belongs to an operand, that operand's name."""
        signs = {chr(_FIRST_SIGN + i): name for i, name in enumerate(self.wording.operands)}
        stand_ins = [sign * len(str(value)) for sign, value in zip(signs, self.point[1:], strict=True)]
        text = Problem(self.wording.templates[self.point[OPERATION]].fill(stand_ins)).text
        return {position: signs[character] for position, character in enumerate(text) if character in signs}


def operations_of(task: Task) -> dict[str, str]:
    """For each template, its operation. Formulas that always agree are one operation, written as the first is."""
    written: dict[object, str] = {}
    return {each.name: written.setdefault(each.arithmetic.function, each.formula.strip()) for each in task.templates}


def wordings_of(task: Task) -> dict[str, Wording]:
    """By template. Those that name no wording share one with the others of the same operands."""
    operations = operations_of(task)
    groups: dict[object, list[Template]] = {}
    for template in task.templates:
        groups.setdefault((template.wording, template.arithmetic.operands), []).append(template)
    wordings = [Wording(task, tuple(group), tuple(operations[t.name] for t in group)) for group in groups.values()]
    return {template.name: wording for wording in wordings for template in wording.templates}
