"""The words and groupings that several figures share."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from focality.games.roles import ORDER_SUMMARIES
from focality.report.chart import Panel

INTERVALS = "Shading is the 95% interval."
WHISKERS = "Whiskers are 95% intervals."
ACCURACY_RANGE = (-0.03, 1.03)
NULLS = ["null_low", "null_high"]
BASELINE = "most common answer"
MOST_ROWS = 64  # of a figure by template; a file can have a template for each prompt
_MOST_TYPES = 6  # in one panel. Four roles give 16.


def symbol(group: str) -> str:
    return "κ" if group in ORDER_SUMMARIES else "R"


def overview_title(effects: pd.DataFrame, focality: pd.DataFrame) -> str:
    shown = [name for name, table in {"answer effects": effects, "focality": focality}.items() if len(table)]
    return f"Accuracy beside {' and '.join(shown)}" if shown else "Accuracy by task"


def by_task(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    return iter(table.groupby("task", sort=False))


def focality_panels(title: str, table: pd.DataFrame) -> tuple[list[Panel], Panel]:
    """Those of R and that of κ, without null bands: four in one panel would hide each other."""
    table, is_order = table.drop(columns=NULLS, errors="ignore"), table["group"].isin(ORDER_SUMMARIES)
    types = np.array(table["group"][~is_order].unique(), object)
    parts = np.array_split(types, max(1, math.ceil(len(types) / _MOST_TYPES)))
    panels = []
    for number, part in enumerate(parts, 1):
        which = f", {number} of {len(parts)}" if len(parts) > 1 else ""
        panels.append(Panel(f"{title}: R by type{which}", table[table["group"].isin(part)], "R", scale="R"))
    return panels, Panel(f"{title}: κ by order", table[is_order], "κ", scale="κ")


def with_depth(table: pd.DataFrame) -> pd.DataFrame:
    """For several targets' layers."""
    return table.assign(**{"relative depth": table["layer"] / table.groupby("target")["layer"].transform("max")})
