"""Estimates as tidy tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from focality.stats.intervals import Estimate

_EMPTY = ["task", "epoch", "subset", "band", "group", *Estimate._fields]  # the columns of a table with no rows


def tidy(found: Estimate, labels: dict[str, Any], *, signed: bool = False, **axes: Any) -> pd.DataFrame:
    """A row for each cell of the estimate's arrays, whose axes are named in order.

    Accuracy and focality are never negative. Answer effects and changes are `signed`.
    """
    found = found if signed else found._replace(low=found.low.clip(0))
    levels = [*([label] for label in labels.values()), *axes.values()]
    codes = np.indices([len(level) for level in levels]).reshape(len(levels), -1)
    names = [*labels, *axes]
    columns = {name: pd.Index(level).take(own) for name, level, own in zip(names, levels, codes, strict=True)}
    return pd.DataFrame(columns | {name: field.ravel() for name, field in found._asdict().items()})


def joined(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    tables = list(tables)
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_EMPTY)
