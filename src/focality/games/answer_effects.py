"""Answer effects: the interactions between the factors of a problem, summed by group."""

import numpy as np

from focality.games.transforms import mobius

PARTS = ("prior", "operand", "operator", "operand_operator")  # they add up to `total`
EFFECT_GROUPS = (*PARTS, "total", "joint")
CHANCE = 0.01  # random weights give a mean joint effect within this of 0


def effect_groups(scores: np.ndarray, has_operation: bool) -> np.ndarray:
    """[..., 2**factors] to [..., EFFECT_GROUPS]. The operation is factor 0, if it is one. An empty group is NaN.

    >>> effect_groups(np.array([1, 2, 3, 8]) / 8, has_operation=True) * 8
    array([1., 2., 1., 4., 8., 4.])
    """
    effects, sets = mobius(scores), np.arange(scores.shape[-1])
    operation_bit = 1 if has_operation else 0
    operation, operands = (sets & operation_bit) > 0, (sets & ~operation_bit) > 0
    groups = [
        sets == 0,
        operands & ~operation,
        operation & ~operands,
        operation & operands,
        sets >= 0,
        sets == max(1, sets[-1]),
    ]
    gap = np.full(scores.shape[:-1], np.nan)
    return np.stack([effects[..., members].sum(-1) if members.any() else gap for members in groups], -1)
