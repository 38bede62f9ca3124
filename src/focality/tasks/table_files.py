"""The records of a file of prompts: CSV, Excel, Parquet, JSON, or a prompt on each line."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import regex

from focality.errors import InputError, blaming
from focality.files import read_text
from focality.tasks.answers import whole_number

TABLE_ENDINGS = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet", ".json", ".jsonl", ".ndjson")
_TITLE_ROWS = 50  # the header is looked for among so many rows


class Expected(Protocol):
    @property
    def is_by_number(self) -> bool: ...

    def is_header(self, cells: Sequence[str]) -> bool: ...


class Table(NamedTuple):
    columns: list[str]  # "1", "2" and so on if there is no header
    records: list[tuple[int, dict[str, Any]]]  # each with its number
    unit: str  # what those numbers count
    has_header: bool = True
    header_at: int = 0  # its number, if titles came before it
    may_have_decimal_commas: bool = False


def read_records(path: Path, expected: Expected) -> Table:
    """The file's ending says its format. A header is known by its cells, so titles may come before it."""
    match path.suffix.lower():
        case ".csv" | ".tsv":
            return _delimited(path, expected)
        case ".xlsx" | ".xlsm":
            return _sheet(path, expected)
        case ".parquet":
            return _parquet(path)
        case ".json" | ".jsonl" | ".ndjson":
            return _json(path, expected)
    return _lines(path)


def _text(path: Path) -> str:
    text = regex.sub(r"\r\n?", "\n", read_text(path)).replace("\x1a", "")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV in UTF-8, or give it its right ending.")
    return text


def _lines(path: Path) -> Table:
    records = []
    for line, content in enumerate(_text(path).split("\n"), 1):
        if "\t" in content.strip():
            raise InputError(f"{path}, line {line}: a tab suggests columns. Name the file .tsv.")
        if regex.match(r"\s*(\d+[.)]|[#•])\s", content):
            raise InputError(
                f"{path}, line {line}: this looks like a list item or a comment, and the model would read it. "
                "Remove the mark, or use a .csv file."
            )
        if content.strip():
            records.append((line, {"prompt": content}))
    return Table(["prompt"], records, "line")


def _json(path: Path, expected: Expected) -> Table:
    """A value on each line, one list, or one object that holds a list."""
    values, unit = list(_json_values(path)), "line"
    if len(values) == 1:
        [(_, whole)] = values
        holders = whole.values() if isinstance(whole, dict) and not expected.is_header(list(whole)) else [whole]
        if len(lists := [each for each in holders if isinstance(each, list)]) == 1:
            values, unit = list(enumerate(lists[0], 1)), "record"
    records = [(number, {"prompt": value} if isinstance(value, str) else value) for number, value in values]
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f'{path}, {unit} {number}: expected an object such as {{"prompt": "..."}}.')
    return Table(list(dict.fromkeys(key for _, record in records for key in record)), records, unit)


def _json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Each with the line that it begins on. Numbers stay text, so that none is rounded."""
    text, decoder, visible = _text(path), json.JSONDecoder(parse_float=str, parse_int=str), regex.compile(r"\S")
    line, counted, end = 1, 0, 0
    while found := visible.search(text, end):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        with blaming(f"{path}, line {line}: not valid JSON", ValueError, RecursionError):
            value, end = decoder.raw_decode(text, found.start())
        yield line, value


def _parquet(path: Path) -> Table:
    import pyarrow as pa
    from pyarrow import parquet

    with blaming(f"Cannot read {path} as Parquet", OSError, ValueError, pa.ArrowException):
        table = parquet.read_table(path)
    narrow = (pa.float16(), pa.float32())  # widened, their 0.1 would become 0.10000000149
    columns = [column.cast(pa.string()) if column.type in narrow else column for column in table.columns]
    return Table(table.column_names, list(enumerate(pa.table(columns, table.column_names).to_pylist(), 1)), "row")


def _sheet(path: Path, expected: Expected) -> Table:
    """The first sheet that has a header, or else the first."""
    import pandas as pd

    with blaming(f"Cannot read {path} as an Excel workbook", Exception):  # openpyxl passes on its parsers' errors
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    tables = [_from_rows(list(enumerate(s.to_numpy().tolist(), 1)), path, "row", expected) for s in sheets.values()]
    return max(tables, key=lambda table: (table.has_header and expected.is_header(table.columns), bool(table.records)))


def _delimited(path: Path, expected: Expected) -> Table:
    lines = _text(path).split("\n")
    start, delimiter = 0, "\t" if path.suffix.lower() == ".tsv" else ","
    headers = (
        (i, sign)
        for i, line in enumerate(lines[:_TITLE_ROWS])
        for sign in ",;\t|"
        if expected.is_header(next(csv.reader([line[:10_000]], delimiter=sign, skipinitialspace=True), []))
    )
    start, delimiter = next(headers, (start, delimiter))
    reader = csv.reader(io.StringIO("\n".join(lines[start:])), delimiter=delimiter, skipinitialspace=True, strict=True)
    with blaming(f"{path} has a broken quote", csv.Error):
        rows = [(start + reader.line_num, row) for row in reader]
    table = _from_rows(rows, path, "line", expected)._replace(may_have_decimal_commas=delimiter == ";")
    return table._replace(header_at=start + 1) if any(lines[:start]) else table


def _from_rows(rows: list[tuple[int, list[Any]]], path: Path, unit: str, expected: Expected) -> Table:
    rows = [(number, row) for number, row in rows if any(map(_name, row))]
    if not rows:
        return Table([], [], unit)
    named = (i for i, (_, row) in enumerate(rows[:_TITLE_ROWS]) if expected.is_header(list(map(_name, row))))
    start = next(named, None)
    if start is None and not expected.is_by_number and all(whole_number(_name(cell)) is None for cell in rows[0][1]):
        start = 0  # a first row without a number is taken for a header whose names we do not know
    header = rows[start or 0][1]
    while start is None and not any(len(row) >= len(header) and _name(row[len(header) - 1]) for _, row in rows):
        header = header[:-1]  # each line ends in a separator
    columns = [(start is not None and _name(cell)) or str(i) for i, cell in enumerate(header, 1)]
    records = []
    for number, row in rows if start is None else rows[start + 1 :]:
        if any(map(_name, row[len(columns) :])):
            raise InputError(f"{path}, {unit} {number}: more cells than columns. Quote any text that has a separator.")
        if start is None or list(map(_name, row)) != list(map(_name, header)):  # joined files repeat their header
            records.append((number, dict(zip(columns, row, strict=False))))
    return Table(columns, records, unit, has_header=start is not None, header_at=rows[start][0] if start else 0)


def _name(cell: object) -> str:
    return str(cell).strip()
