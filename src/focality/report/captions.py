"""The words and groupings that several figures share."""

from collections.abc import Iterator

import pandas as pd

from focality.games.roles import ORDER_SUMMARIES
from focality.stats.curves import Curves

INTERVALS = "Shading is the 95% interval."
ACCURACY_RANGE = (-0.03, 1.1)


def symbol(group: str) -> str:
    return "κ" if group in ORDER_SUMMARIES else "R"


def by_task(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    return iter(table.groupby("task", sort=False))


def stage_starts(curves: Curves) -> list[tuple[str, float]]:
    return [(stage.name, stage.start) for stage in curves.about.stages if stage.start < curves.epochs[-1]]
