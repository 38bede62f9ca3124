"""Tables as CSV."""

import pandas as pd


def csv_text(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    words = table.select_dtypes(exclude=["number", "bool"])
    safe = {name: column.map({value: _inert(value) for value in column.unique()}) for name, column in words.items()}
    return table.assign(**safe).round(6).to_csv(index=False, lineterminator="\n")


def _inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
