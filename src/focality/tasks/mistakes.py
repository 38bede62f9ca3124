"""What a model answered in place of the right answer."""

from fractions import Fraction
from functools import lru_cache

import numpy as np

from focality.tasks.answers import whole_number
from focality.tasks.problem import Problem
from focality.tasks.wordings import Origin

FEW_OPERATIONS = 6  # among more, a wrong answer would often be the result of one of them by chance
KINDS = NO_ANSWER, WRONG_SIGN, OPERAND, OFF_BY_ONE, OTHER = (
    "no answer",
    "wrong sign",
    "an operand",
    "off by one",
    "other",
)


def result_kind(operation: str) -> str:
    return f"the result of {operation}"


def mistake(problem: Problem, prediction: str | None) -> str | None:
    """The first kind that fits a wrong answer. None for a right one, or if the answer is not known.

    >>> [mistake(Problem("9-4=", 5), prediction) for prediction in ("5", None, "-5", "6", "27")]
    [None, 'no answer', 'wrong sign', 'off by one', 'other']
    """
    answer = problem.grader.answer
    if answer is None or prediction == answer:
        return None
    if prediction is None:
        return NO_ANSWER
    right, given = whole_number(answer), whole_number(prediction)
    if right is None or given is None:
        return OTHER
    if given == right.copy_negate():
        return WRONG_SIGN
    if problem.origin and (kind := _confusions(problem.origin).get(given)):
        return kind
    return OFF_BY_ONE if abs(Fraction(given) - Fraction(right)) == 1 else OTHER


@lru_cache(maxsize=4096)
def _confusions(origin: Origin) -> dict[object, str]:
    """The operands, and what the other operations make of them."""
    wording, operands = origin.wording, origin.point[1:]
    kinds: dict[object, str] = dict.fromkeys(operands, OPERAND)
    if len(set(wording.operations)) <= FEW_OPERATIONS:
        for template, operation in zip(wording.templates, wording.operations, strict=True):
            [result], [is_whole] = template.arithmetic.whole_results(np.array([operands]))
            if is_whole:
                kinds.setdefault(int(result), result_kind(operation))
    return kinds
