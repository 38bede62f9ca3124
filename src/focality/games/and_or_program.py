"""The linear program of AND-OR interactions: its canonical optimum, and the proof that it is one.

Effects are [2, 2**n], AND above OR. `gains` are v(T) - v(∅), and `allowance` is how far a score may be from its gain.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from focality.games import transforms
from focality.games.and_or_newton import Program, Solution, iterates

MAX_GAP = 0.01

# These are in units of the largest gain.
_MARGIN = 1e-8  # the solver aims this far inside the allowance, so that its last digits seldom need repair
_SLACK = 1e-9  # a score that is this little outside its range is rounding noise

_FEW_ROWS = 128  # up to here, more rows cost next to nothing
_MOST_ROWS = 0.7  # a game that needs this share of its rows will need them all
_ROUGH = 1e-2  # from this relative gap on, an iterate shows which rows are missing


def certified_optimum(gains: np.ndarray, allowance: float) -> tuple[np.ndarray, float]:
    """The effects of least L2 norm among those of least L1 norm, and their relative gap."""
    scale = np.abs(gains).max()
    if scale <= allowance:
        return np.zeros((2, len(gains))), 0.0

    share = allowance / scale
    radius = max(0.0, share - _MARGIN * (1 - share))  # the optimum shrinks with 1 - share, so the margin must too
    program = _least_l1(gains / scale, radius)
    # A second thread saves a fifth on the largest games, but on a busy machine makes small ones 100 times slower.
    with threadpool_limits(1, user_api="blas"):
        optimum = _solve(program)
        canonical = _solve(_least_l2_among_optima(program, optimum))
    effects = _repaired(scale * canonical.effects, gains, allowance, aim=scale * radius)

    norm = np.abs(effects).sum()
    bound = lower_bound(gains, allowance, optimum.prices)
    if not norm <= (1 + MAX_GAP) * bound:
        raise ArithmeticError(
            f"The AND-OR interactions could not be certified within {MAX_GAP:.0%} of the optimum: "
            f"their L1 norm is {norm:.6g}, and the optimum is only known to be at least {bound:.6g}."
        )
    return effects, max(0.0, float(norm / bound - 1))


def lower_bound(gains: np.ndarray, allowance: float, prices: np.ndarray) -> float:
    """No effects within the allowance have a smaller L1 norm. This holds for any prices y, one for each score.

    Let m be the most that one unit of any effect adds to y·scores.
    Then m·L1 ≥ y·scores ≥ y·gains - allowance·‖y‖₁.
    """
    most = np.abs(transforms.and_or_worth(prices)[:, 1:]).max()
    least_total = prices @ gains - allowance * np.abs(prices).sum()
    return float(least_total / max(most, 1))


def _least_l1(gains: np.ndarray, radius: float) -> Program:
    sizes = transforms.orders(transforms.player_count(gains))
    exists = np.stack([sizes >= 1, sizes >= 2])  # a single word's OR is its AND
    columns = np.flatnonzero(exists)
    signs = np.repeat([1.0, -1.0], len(columns))
    return Program(np.tile(columns, 2), signs, gains, np.full(len(gains), radius), quadratic=False)


def _least_l2_among_optima(program: Program, optimum: Solution) -> Program:
    """Every optimum uses only the effects that are worth their cost, and meets the bound of every priced score.

    This is complementary slackness. Of a size and its loss, or a price and its slack, the smaller is taken to be 0.
    """
    sizes = program.signs * optimum.effects.take(program.columns)
    losses = 1 - program.worth(optimum.prices)
    used = sizes > np.abs(losses)

    scores = program.scores(np.where(used, sizes, 0))
    slacks = program.radii - np.abs(scores - program.centres)
    radii = np.where(slacks < np.abs(optimum.prices), 0, program.radii)
    # Ranges that hold this optimum's own scores cannot contradict each other by a rounding error.
    centres = np.clip(program.centres, scores - radii, scores + radii)
    return Program(program.columns[used], program.signs[used], centres, radii, quadratic=True)


def _solve(program: Program) -> Solution:
    """Constrain only some scores, the rows, and add more until the others are in range by themselves.

    The time of a step is cubic in the rows, and a game with few strong effects needs less than half of them.
    """
    rows = _first_rows(program)
    while True:
        for solution in iterates(program, rows):
            excess = program.excess(solution.effects)
            excess[rows] = -np.inf
            missing = int(np.count_nonzero(excess > _SLACK))
            if missing and solution.gap < _ROUGH:
                break
        if not missing:
            return solution
        rows = _more_rows(rows, excess, missing)


def _first_rows(program: Program) -> np.ndarray:
    """The scores that must be met exactly, and those of the smallest and largest sets, which are bound most often."""
    n = transforms.player_count(program.centres)
    sizes = transforms.orders(n)
    wanted = (program.radii == 0) | (sizes <= 2) | (sizes >= n - 2)
    if len(sizes) <= _FEW_ROWS or wanted.mean() > _MOST_ROWS:
        wanted[:] = True
    return np.flatnonzero(wanted & (sizes > 0))


def _more_rows(rows: np.ndarray, excess: np.ndarray, missing: int) -> np.ndarray:
    """These rows, and those whose scores are furthest out of range or nearest to it."""
    others = np.setdiff1d(np.arange(1, len(excess)), rows)
    worst_first = others[np.argsort(-excess[others], kind="stable")]
    # Meeting the missing rows pushes others out, so take a few times as many. The floor keeps the rounds few.
    count = int(np.clip(4 * missing, 0.25 * len(rows), 0.6 * len(rows)))
    if len(rows) + missing > _MOST_ROWS * len(excess):
        count = len(others)
    return np.union1d(rows, worst_first[: max(count, _FEW_ROWS)])


def _repaired(effects: np.ndarray, gains: np.ndarray, allowance: float, aim: float) -> np.ndarray:
    """Move each score that is outside the allowance to within `aim` of its gain, by AND effects."""
    errors = transforms.and_or_scores(effects) - gains
    moves = np.where(np.abs(errors) > allowance, np.clip(errors, -aim, aim) - errors, 0)
    return np.stack([effects[0] + transforms.mobius(moves), effects[1]])
