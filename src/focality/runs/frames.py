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

_RUN = b"focality.run"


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


def to_parquet(table: pd.DataFrame, run: str | None = None) -> bytes:
    """With checksums, so that damage is found when it is read, and with the id of the `run` that it belongs to."""
    # Left to itself, Parquet would try to build a dictionary of the measured values too.
    repeated = [name for name, dtype in table.dtypes.items() if name != "value" and dtype != np.object_]
    arrow, file = pa.Table.from_pandas(table, preserve_index=False), io.BytesIO()
    if run:
        arrow = arrow.replace_schema_metadata(arrow.schema.metadata | {_RUN: run})
    parquet.write_table(arrow, file, compression="zstd", write_page_checksum=True, use_dictionary=repeated)
    return file.getvalue()


def from_parquet(content: bytes, run: str | None = None) -> pd.DataFrame:
    file = parquet.ParquetFile(io.BytesIO(content), page_checksum_verification=True)
    table = file.read()
    if table.num_rows != file.metadata.num_rows:
        raise ValueError("some of its rows are gone")
    if run and (table.schema.metadata or {}).get(_RUN, run.encode()) != run.encode():
        raise ValueError("it is from another run")
    return table.to_pandas()


def read_table(path: Path, run: str | None = None) -> pd.DataFrame:
    with blaming(f"The table {path} is missing, cut off or damaged", OSError, ValueError, KeyError, pa.ArrowException):
        return from_parquet(path.read_bytes(), run)
