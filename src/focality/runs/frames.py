"""Data frames whose text is categorical, since it repeats over millions of rows, and their Parquet form."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals
from pyarrow import parquet

from focality.errors import blaming


def categorical(values: Sequence[str]) -> pd.Categorical:
    """The categories keep the order in which they first come."""
    return pd.Categorical(values, pd.Index(list(dict.fromkeys(values)), dtype="str"))


def labelled(table: pd.DataFrame, **labels: Any) -> pd.DataFrame:
    """The table with constant columns before its own."""
    first = np.zeros(len(table), np.int8)
    columns = {k: categorical([v])[first] if isinstance(v, str) else np.full(len(table), v) for k, v in labels.items()}
    own = {name: table[name] for name in table.columns if name not in labels}
    return pd.DataFrame(columns | own, table.index, copy=False)


def concat(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Like pandas' own, which would turn categorical columns with unlike categories into text."""
    if not (filled := [table for table in tables if len(table)]):
        return tables[0]
    return pd.DataFrame(
        {
            name: union_categoricals([table[name] for table in filled])
            if isinstance(dtype, pd.CategoricalDtype)
            else pd.concat([table[name] for table in filled], ignore_index=True)
            for name, dtype in filled[0].dtypes.items()
        },
        copy=False,
    )


def to_parquet(table: pd.DataFrame) -> bytes:
    """With checksums, so that damage is found when it is read."""
    # Left to itself, Parquet would try to build a dictionary of the measured values too.
    repeated = [name for name, dtype in table.dtypes.items() if name != "value" and dtype != np.object_]
    return table.to_parquet(index=False, write_page_checksum=True, use_dictionary=repeated)


def from_parquet(content: bytes) -> pd.DataFrame:
    file = parquet.ParquetFile(io.BytesIO(content), page_checksum_verification=True)
    table = file.read()
    if table.num_rows != file.metadata.num_rows:
        raise ValueError("some of its rows are gone")
    return table.to_pandas()


def read_table(path: Path) -> pd.DataFrame:
    with blaming(f"The table {path} is missing, cut off or damaged", OSError, ValueError, KeyError, pa.ArrowException):
        return from_parquet(path.read_bytes())
