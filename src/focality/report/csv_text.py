"""Tables as CSV."""

import io
import re

import pandas as pd
import pyarrow as pa
from pyarrow import csv

_EXACT = ("answer", "prediction", "majority")
_NEGATIVE = re.compile(r"-\d+(\.\d+)?")


def csv_bytes(table: pd.DataFrame) -> bytes:
    """UTF-8, with six decimals except in answers.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    file = io.BytesIO()
    file.write(f"{','.join(table.columns)}\n".encode())
    columns = pa.table({name: _column(column) for name, column in table.items()})
    csv.write_csv(columns, file, csv.WriteOptions(include_header=False))
    return file.getvalue()


def _column(column: pd.Series) -> pa.Array:
    if column.dtype.kind == "f" and column.name not in _EXACT:
        column = column.round(6)
    if column.dtype.kind == "f" and (column % 1 == 0).all() and column.abs().max() <= 2**53:
        return pa.array(column).cast(pa.decimal128(18, 1))  # without its ".0", it would be read as integers
    if column.dtype.kind in "if":
        return pa.array(column, from_pandas=True)
    codes, values = pd.factorize(column)
    return pa.array([_inert(value) for value in values], pa.string()).take(pa.array(codes, mask=codes < 0))


def _inert(value: object) -> str:
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula and not _NEGATIVE.fullmatch(str(value)) else str(value)
