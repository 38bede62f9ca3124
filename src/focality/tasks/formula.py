"""Formulas: read as arithmetic, never executed, and evaluated exactly."""

import ast
import hashlib
import math
import warnings
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np

from focality.errors import InputError, blaming

MAX_OPERANDS = 8  # facts are found by trying every order of the operands
MAX_LENGTH = 200
_SIGNS = str.maketrans("−–×÷·", "--*/*")
_POINT = [int.from_bytes(hashlib.sha256(bytes([i])).digest()[:16]) for i in range(MAX_OPERANDS)]
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div)


class Formula:
    """Names and numbers joined by + - * / and brackets.

    >>> Formula("(a + b) / c").whole_results(np.array([[1, 5, 3], [1, 5, 4]]))
    (array([2, 1]), array([ True, False]))
    """

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"A formula has at most {MAX_LENGTH} characters, not {len(text)}.")
        with blaming(f"The formula {text!r} is not arithmetic", SyntaxError, ValueError):
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(text.translate(_SIGNS).strip(), mode="eval").body
            leaves = list(_leaves(self._tree))
        self.operands = tuple(sorted({leaf for leaf in leaves if isinstance(leaf, str)}))
        if not 1 <= len(self.operands) <= MAX_OPERANDS:
            raise InputError(f"The formula {text!r} must have 1 to {MAX_OPERANDS} operands.")
        self._leaves = leaves

    def whole_results(self, operands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For [rows, operands]: the results, and whether each is a whole number. The others mean nothing."""
        largest = int(operands.max(initial=1))
        bound = math.prod(
            2 * (largest if isinstance(leaf, str) else max(leaf.as_integer_ratio())) for leaf in self._leaves
        )
        columns = operands.T.astype(np.int64 if bound < 2**63 else object, copy=False)
        top, bottom = self._evaluate(self._tree, list(columns))
        results = top // (bottom + (bottom == 0))
        return results, (bottom != 0) & (results * bottom == top)

    def facts(self, operands: np.ndarray) -> list[str]:
        """A name for each row, the same for all formulas and orders of operands that state one fact."""
        name, orders = self._canonical
        return [
            f"{name}:{','.join(map(str, min([row[i] for i in order] for order in orders)))}"
            for row in operands.tolist()
        ]

    @cached_property
    def _canonical(self) -> tuple[str, list[list[int]]]:
        """A name for the function up to the order of its operands, and the orders that give that form."""
        count = len(self.operands)
        forms: dict[Fraction, list[list[int]]] = {}
        for order in permutations(range(count)):
            forms.setdefault(self._at_a_point(order), []).append(sorted(range(count), key=order.__getitem__))
        least = min(forms)
        return hashlib.sha256(str(least).encode()).hexdigest()[:10], forms[least]

    @cached_property
    def function(self) -> tuple[object, ...]:
        """The same for formulas of the same operands that always agree."""
        return self.operands, self._at_a_point(range(len(self.operands)))

    def _at_a_point(self, order: Sequence[int]) -> Fraction:
        """Two rational functions that agree at an arbitrary 128-bit point are, in practice, the same."""
        top, bottom = self._evaluate(self._tree, [_POINT[i] for i in order])
        return Fraction(top, bottom or 1)

    def _evaluate(self, node: Any, values: Sequence[Any]) -> tuple[Any, Any]:
        """Numerator and denominator. The denominator is 0 after any division by zero."""
        if isinstance(node, ast.Name):
            return values[self.operands.index(node.id)], 1
        if isinstance(node, ast.Constant):
            return Fraction(str(node.value)).as_integer_ratio()
        if isinstance(node, ast.UnaryOp):
            top, bottom = self._evaluate(node.operand, values)
            return -top, bottom
        (a, b), (c, d) = self._evaluate(node.left, values), self._evaluate(node.right, values)
        match node.op:
            case ast.Add():
                return a * d + c * b, b * d
            case ast.Sub():
                return a * d - c * b, b * d
            case ast.Mult():
                return a * c, b * d
        return a * d, b * c * (d != 0)


def _leaves(node: ast.expr) -> Iterator[str | Fraction]:
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Constant) and type(node.value) in (int, float):
        yield Fraction(str(node.value))
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        yield from _leaves(node.operand)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, _OPERATORS):
        yield from _leaves(node.left)
        yield from _leaves(node.right)
    else:
        raise ValueError(f"only names, numbers, + - * / and brackets are allowed, not {ast.unparse(node)!r}")
