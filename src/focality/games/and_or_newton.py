"""Mehrotra's interior-point method, with Gondzio's corrections, for the programs of AND-OR interactions.

A general solver spends its time factoring a matrix of 3**n entries whose structure it cannot see. Here a product with
that matrix is a subset sum, Newton's equations are read from two tables, and LAPACK solves them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from focality.games import transforms

_MAX_STEPS = 80  # 10 to 35 are usual
_FINAL_GAP = 1e-11
_FINAL_COSTS = 1e-6
_START = 0.1  # the first size of every column, for scores of at most 1
_CORRECTIONS = 3
_TO_BOUNDARY = 0.995
_RIDGES = (1e-14, 1e-12, 1e-10)  # of the matrix's largest entry; rows that repeat others make it singular
_DAMPING = 1e-4  # caps the matrix's entries, and so the ridge, whose errors would otherwise grow near the optimum
_BLOCK = 32  # rows of the matrix that are built at once, to stay in the cache


class Program(NamedTuple):
    """Choose a size ≥ 0 for each column so that each score is within its radius of its centre.

    The objective is the sum of the sizes, or half that of their squares if `quadratic`.
    """

    columns: np.ndarray  # indices into the flattened [2, 2**n] effects
    signs: np.ndarray  # ±1: a column's effect is its sign times its size
    centres: np.ndarray  # [2**n]
    radii: np.ndarray  # [2**n]
    quadratic: bool

    def by_effect(self, values: np.ndarray) -> np.ndarray:
        """[columns] -> [2, 2**n], adding up the two signs of an effect."""
        return np.bincount(self.columns, values, minlength=2 * len(self.centres)).reshape(2, -1)

    def scores(self, sizes: np.ndarray) -> np.ndarray:
        return transforms.and_or_scores(self.by_effect(self.signs * sizes))

    def worth(self, prices: np.ndarray) -> np.ndarray:
        """What one unit of each column adds to prices·scores."""
        return self.signs * transforms.and_or_worth(prices).take(self.columns)

    def excess(self, effects: np.ndarray) -> np.ndarray:
        """How far each score is outside its range; negative inside."""
        return np.abs(transforms.and_or_scores(effects) - self.centres) - self.radii


class Solution(NamedTuple):
    effects: np.ndarray  # [2, 2**n]
    prices: np.ndarray  # the dual vector, [2**n]
    gap: float  # the method's own relative estimate, which proves nothing


class _Point(NamedTuple):
    """An iterate, or a direction. A score is centre + radius·t, where t is in [-1, 1]."""

    primal: np.ndarray  # the sizes, then 1 + t and 1 - t of each row: all must stay positive
    dual: np.ndarray  # the multiplier of each; at the optimum, primal·dual is 0
    prices: np.ndarray  # [2**n], and 0 outside the rows


def iterates(program: Program, rows: np.ndarray) -> Iterator[Solution]:
    """Ever better solutions of a program in which only the scores of the sets `rows` are constrained."""
    counts = [len(program.columns), 2 * len(rows)]
    point = _Point(np.repeat([_START, 1], counts), np.repeat([1, _START], counts), np.zeros(len(program.centres)))
    matrix = np.zeros((len(rows), len(rows)))
    for _ in range(_MAX_STEPS):
        point = _next_point(point, _Newton(program, rows, point, matrix))
        sizes = point.primal[: len(program.columns)]
        objective = sizes @ sizes / 2 if program.quadratic else sizes.sum()
        gap = point.primal @ point.dual / objective
        costs_are_met = np.abs(_unmet_costs(program, point)) @ sizes < _FINAL_COSTS * objective
        yield Solution(program.by_effect(program.signs * sizes), point.prices, gap)
        if gap < _FINAL_GAP and costs_are_met:
            return
    raise ArithmeticError(f"The solver of AND-OR interactions did not converge in {_MAX_STEPS} steps.")


def _unmet_costs(program: Program, point: _Point) -> np.ndarray:
    """For each column, the part of its cost that neither the prices nor its multiplier pay."""
    columns = len(program.columns)
    costs = point.primal[:columns] if program.quadratic else 1
    return costs - program.worth(point.prices) - point.dual[:columns]


class _Newton:
    """The conditions of optimality, linearised at one point, and reduced to one equation for each row's price."""

    def __init__(self, program: Program, rows: np.ndarray, point: _Point, matrix: np.ndarray) -> None:
        self.program, self.rows, self.point = program, rows, point
        self.radii = program.radii[rows]
        sizes, above, below = self._parts(point.primal)
        size_duals, above_duals, below_duals = self._parts(point.dual)

        # What the point leaves unmet.
        wanted = program.centres[rows] + self.radii * (above - below) / 2
        self.score_errors = wanted - program.scores(sizes)[rows]
        self.cost_errors = _unmet_costs(program, point)
        self.row_errors = self.radii * point.prices[rows] - (above_duals - below_duals)

        # How far a size, or a row's t, gives way to a unit of force.
        curvature = 1 if program.quadratic else _DAMPING
        self.size_give = 1 / (size_duals / sizes + curvature)
        self.row_give = 1 / (above_duals / above + below_duals / below)

        self.factor = _cholesky(matrix, rows, program.by_effect(self.size_give), self.radii**2 * self.row_give)

    def direction(self, changes: np.ndarray) -> _Point:
        """The step that meets the constraints and changes each product primal·dual by this much, to first order."""
        program, rows, point = self.program, self.rows, self.point
        on_sizes, on_above, on_below = self._parts(changes / point.primal)
        size_forces = on_sizes - self.cost_errors
        row_forces = on_above - on_below - self.row_errors

        unmet = self.score_errors - program.scores(self.size_give * size_forces)[rows]
        unmet += self.radii * self.row_give * row_forces
        prices = np.zeros_like(point.prices)
        halfway = blas.dtrsv(self.factor, unmet, trans=True)
        prices[rows] = blas.dtrsv(self.factor, halfway)

        sizes = self.size_give * (size_forces + program.worth(prices))
        t = self.row_give * (row_forces - self.radii * prices[rows])
        primal = np.concatenate([sizes, t, -t])
        return _Point(primal, (changes - point.dual * primal) / point.primal, prices)

    def _parts(self, values: np.ndarray) -> list[np.ndarray]:
        columns = len(self.program.columns)
        return np.split(values, [columns, columns + len(self.rows)])


def _cholesky(matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """The upper factor of Newton's matrix, written over `matrix`, with the least ridge that lets it exist."""
    for ridge in _RIDGES:
        _fill_lower_triangle(matrix, rows, weights)
        np.fill_diagonal(matrix, matrix.diagonal() + diagonal + ridge * matrix.diagonal().max())
        factor, singular = lapack.dpotrf(matrix.T, clean=False, overwrite_a=True)  # LAPACK's order: no copy
        if not singular:
            return factor
    raise ArithmeticError("The solver of AND-OR interactions met equations that rounding has made singular.")


def _fill_lower_triangle(matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> None:
    """Entry (T, U) is the total weight of the effects that count in both T and U.

    An AND effect does if it lies within T ∩ U. An OR effect does if it meets T and meets U, which is counted as
    those that meet T, plus those that meet U, less those that meet T ∪ U.
    """
    within = transforms.subset_sums(weights[0])
    meeting = transforms.meeting_sums(weights[1])
    for start in range(0, len(rows), _BLOCK):
        stop = start + _BLOCK
        t, u = rows[start:stop, None], rows[:stop]
        matrix[start:stop, :stop] = within[t & u] + (meeting[t] - meeting[t | u] + meeting[u])


def _next_point(point: _Point, newton: _Newton) -> _Point:
    # See how far a step straight at the optimum gets, and aim the products at a common value to match.
    products = point.primal * point.dual
    straight = newton.direction(-products)
    reach = _reach(point, straight)
    reached = _moved(point, straight, reach)
    remaining = min(1, reached.primal @ reached.dual / products.sum())  # steps of unequal length can raise it
    target = products.mean() * remaining**3
    # In full, the second-order term of a step that is soon blocked throws the next point far off.
    changes = target - products - reach.min() * straight.primal * straight.dual
    step = newton.direction(changes)
    reach = _reach(point, step)

    # A direction costs far less than a factorisation, so correct the products that keep the step short.
    for _ in range(_CORRECTIONS):
        further = _moved(point, step, np.minimum(1, reach + 0.2))
        products = further.primal * further.dual
        corrections = np.clip(products, target / 10, target * 10) - products
        changes = changes + np.maximum(corrections, -10 * target)
        corrected = newton.direction(changes)
        corrected_reach = _reach(point, corrected)
        if corrected_reach.sum() <= reach.sum():
            break
        step, reach = corrected, corrected_reach
    return _moved(point, step, _TO_BOUNDARY * reach)


def _reach(point: _Point, step: _Point) -> np.ndarray:
    """The shares of the primal and of the dual step, at most 1, that make nothing negative."""
    fastest_falls = [(-step.primal / point.primal).max(), (-step.dual / point.dual).max()]
    return 1 / np.maximum(1, fastest_falls)


def _moved(point: _Point, step: _Point, shares: np.ndarray) -> _Point:
    primal, dual = shares
    return _Point(point.primal + primal * step.primal, point.dual + dual * step.dual, point.prices + dual * step.prices)
