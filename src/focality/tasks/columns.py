"""Which columns of a table hold the prompt, the answer and the rest."""

from collections.abc import Mapping, Sequence

from focality.errors import InputError, require_choice
from focality.tasks.table_files import Table

# For each field, the names that it is known by. A later group counts only if no column has a name of an earlier one.
_NAMES = {
    "prompt": (("prompt", "prompts", "question", "questions"), ("query", "input", "problem", "context")),
    "answer": (("answer", "answers"), ("completion", "response", "target", "output", "result")),
    "contrast": (("contrast",),),
    "template": (("template",),),
    "fact": (("fact",),),
}
_MEANINGS = {name: field for field, groups in _NAMES.items() for name in groups[0]}
_BODIES = ("body", "context", "passage", "story")  # these come before a question
_EXAMPLE = "--columns prompt=Body+Question,answer=Result (in a task: `columns`), or by number if there is no header"


def key(name: str) -> str:
    return name.strip().casefold()


def with_one_spelling(table: Table) -> Table:
    """Typed records may have `prompt` on one line and `Question` on the next. Those are one column."""
    meanings = {name: _MEANINGS.get(key(name), key(name)) for name in table.columns}
    first = {meaning: name for name, meaning in reversed(meanings.items())}
    if len(first) == len(meanings) or any(len(set(map(meanings.get, r))) < len(r) for _, r in table.records):
        return table
    records = [(number, {first[meanings[k]]: value for k, value in record.items()}) for number, record in table.records]
    return table._replace(columns=[name for name in table.columns if name in first.values()], records=records)


class ColumnChoice:
    """`named` is the user's: for a field, a column's name, or several joined by +. The rest goes by usual names."""

    def __init__(self, named: Mapping[str, str] | None = None) -> None:
        self._named = dict(named or {})
        for field in self._named:
            require_choice("field", field, _NAMES)

    @property
    def is_by_number(self) -> bool:
        """Then the table has no header."""
        return self._named.get("prompt", "").replace("+", "").isdecimal()

    def is_header(self, cells: Sequence[str]) -> bool:
        keys = set(map(key, cells))
        if (named := self._named.get("prompt")) is None:
            return any(keys.intersection(names) for names in _NAMES["prompt"])
        return not self.is_by_number and (key(named) in keys or keys.issuperset(map(key, named.split("+"))))

    def of(self, table: Table) -> dict[str, list[str]]:
        """For each field that the table has, its columns."""
        chosen = {field: self._by_name(table, names) for field, names in self._named.items()}
        if not chosen and not table.has_header and len(table.columns) == 2:
            return {"prompt": ["1"], "answer": ["2"]}
        for field in (field for field in _NAMES if field not in self._named):
            free = [name for name in table.columns if not any(name in names for names in chosen.values())]
            if found := self._by_usual_name(table, field, free):
                chosen[field] = found
        if "prompt" not in chosen:
            raise _unclear(table, "none has a usual name for the prompt")
        return chosen

    def _by_name(self, table: Table, names: str) -> list[str]:
        """A column's own name may hold a +."""
        found = []
        for name in [names] if key(names) in map(key, table.columns) else names.split("+"):
            alike = [column for column in table.columns if key(column) == key(name)]
            if not alike:
                raise _unclear(table, f"none is {name.strip()!r}")
            found.append(name if name in alike else alike[0])
        return found

    def _by_usual_name(self, table: Table, field: str, free: Sequence[str]) -> list[str]:
        found = next(filter(None, ([c for c in free if key(c) in names] for names in _NAMES[field])), [])
        if len(found) > 1:
            raise _unclear(table, f"{' and '.join(found)} could each be the {field}")
        if found and key(found[0]).startswith("question"):
            return [*(column for column in free if key(column) in _BODIES), *found]
        return found


def _unclear(table: Table, cause: str) -> InputError:
    header = "" if table.has_header else "there is no header, so "
    return InputError(f"{header}the columns are {', '.join(table.columns)}, and {cause}. Pick them, as in {_EXAMPLE}.")
