"""What the check of a model found. It needs no torch, since runs and the cache keep it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple


class Route(NamedTuple):
    path: Literal["tree", "plain"]
    difference: float | None  # the largest between the tree and the model's own pass; None if the tree did not run
    reason: str = ""  # for plain batches
    arithmetic: str = ""  # the slowest that any prompt needed
    kappa_error: float | None = None  # the largest that `auto` predicts for what it kept
    compiled: bool = False  # for training


def worst(routes: Iterable[Route | None]) -> Route | None:
    """Field by field, for the parts of one job."""
    found = [route for route in routes if route]
    if not found:
        return None
    route = max(found, key=lambda each: (each.path == "plain", each.difference or 0))
    arithmetic = max((each.arithmetic for each in found), key=["", "split", "float32", "float64"].index)
    error = max((each.kappa_error for each in found if each.kappa_error is not None), default=None)
    return route._replace(arithmetic=arithmetic, kappa_error=error)
