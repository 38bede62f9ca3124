"""What the check of a model found. It needs no torch, since runs and the cache keep it."""

from typing import Literal, NamedTuple


class Route(NamedTuple):
    path: Literal["tree", "plain"]
    difference: float | None  # the largest between the tree and the model's own pass; None if the tree did not run
    reason: str = ""  # for plain batches
