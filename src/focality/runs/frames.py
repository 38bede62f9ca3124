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
from focality.tasks.answers import canonical

_RUN = b"focality.run"


def categorical(values: Sequence[str | None]) -> pd.Categorical:
    """The categories keep the order in which they first come."""
    return pd.Categorical(
        values, pd.Index([value for value in dict.fromkeys(values) if value is not None], dtype="str")
    )


def answer_texts(column: pd.Series) -> pd.Series:
    """A column of answers as text, whether it holds numbers or text. What is missing stays so."""
    return column.map(canonical, na_action="ignore").astype("string")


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
    return pd.DataFrame({name: _joined([table[name] for table in filled]) for name in filled[0]}, copy=False)


def _joined(columns: Sequence[pd.Series]) -> Any:
    if isinstance(columns[0].dtype, pd.CategoricalDtype):
        return union_categoricals(columns)
    if len({isinstance(column.dtype, pd.StringDtype) for column in columns}) > 1:  # only answers can be either
        columns = [answer_texts(column) for column in columns]
    return pd.concat(columns, ignore_index=True)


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
    frame = table.to_pandas()
    for name in (name for name, dtype in frame.dtypes.items() if dtype == "category" and dtype.categories.empty):
        frame[name] = categorical([None]).repeat(len(frame))  # Parquet forgets that they would be text
    return frame


def read_table(path: Path, run: str | None = None) -> pd.DataFrame:
    with blaming(f"The table {path} is missing, cut off or damaged", OSError, ValueError, KeyError, pa.ArrowException):
        return from_parquet(path.read_bytes(), run)
