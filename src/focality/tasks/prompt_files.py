"""A user's own prompts, or a public data set, as problems."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import groupby
from numbers import Real
from pathlib import Path
from typing import Any

import regex

from focality.errors import InputError, blaming
from focality.tasks.answers import Answer, answer_number, digits_of, whole_number
from focality.tasks.columns import ColumnChoice, key, with_one_spelling
from focality.tasks.problem import Problem
from focality.tasks.table_files import Table, read_records
from focality.tasks.words import OPERATOR_WORDS, shorten

_TOTALS = regex.compile(r"(?i)(?:grand |sub)?(?:totals?|sum|mean|average):?")
_PLACEHOLDER = regex.compile(r"\bnumber(\d{1,3})\b")
_WORKED = regex.compile(r"(?s).*(?:^|\n)#### *(?P<result>.+)")  # GSM8K's solutions end like this
_EXPONENT = regex.compile(r"-?\d+(?:\.\d+)?[eE][-+]?\d\d?")
_OTHER_NUMBER = regex.compile(r"[-−]?(?:\d+,\d+|\d{1,3}(?:[.\s]\d{3})+,\d+|\d{1,3}(?:\.\d{3}){2,}|\d{1,3}(?:\s\d{3})+)")
_FAILED_CELL = regex.compile(r"#(?:N/A|(?:DIV/0|NUM|REF|VALUE|NULL)!|NAME\?)")
_TWO_WAYS = regex.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class PromptFile:
    problems: list[Problem]
    notices: list[str]  # how it was read, and what was left out
    places: Mapping[str, int]  # each prompt's line or row
    unit: str

    def obstacle_notices(self, problems: Sequence[Problem]) -> list[str]:
        """All of these problems that cannot be probed, at once."""
        stuck = [problem for problem in problems if problem.obstacle]
        long = [problem for problem in stuck if problem.players]
        notices = []
        if unclear := [problem for problem in stuck if not problem.players]:
            notices.append(f"Not probed, since their words are unclear: {self._where(unclear)}. {unclear[0].obstacle}")
        if long:
            notices.append(
                f"{len(long):,} of {len(problems):,} prompts have too many numbers, operator words or marks to be "
                f"grouped, so they get only their accuracy: {self._where(long)}. {long[0].obstacle}"
            )
        return notices

    def _where(self, problems: Sequence[Problem]) -> str:
        return _numbered(self.unit, (self.places[problem.text] for problem in problems))


def read_prompts(
    path: Path, operator_words: Collection[str] = OPERATOR_WORDS, columns: Mapping[str, str] | None = None
) -> PromptFile:
    """A prompt that is given twice counts once. If its answers differ, it is left out."""
    choice = ColumnChoice(columns)
    table = read_records(path, choice)
    if not table.records:
        raise InputError(f"{path} has no prompts.")
    table = with_one_spelling(table)
    with blaming(f"In {path}", InputError):
        reader = _RecordReader(table, choice.of(table), tuple(operator_words))

    problems: dict[str, Problem] = {}
    places: dict[str, int] = {}
    conflicts: dict[int, str] = {}
    for number, record in table.records:
        with blaming(f"{path}, {table.unit} {number}", InputError):
            problem = reader.problem(record)
            first = problems.setdefault(problem.text, problem)
            places.setdefault(problem.text, number)
            if first.grader.answer != problem.grader.answer:
                conflicts |= dict.fromkeys([places[problem.text], number], problem.text)
            elif first is not problem and replace(problem, answer=first.answer) != first:
                raise InputError("this prompt came before, with other marks or other values")
    for text in set(conflicts.values()):
        del problems[text]
    notices = reader.notices(list(problems.values()))
    if conflicts:
        notices.append(f"Left out, since one prompt has two answers: {_numbered(table.unit, conflicts)}.")
    if not problems:
        raise InputError(f"{path}: {notices[-1]}")
    return PromptFile(with_majorities(list(problems.values())), notices, places, table.unit)


def with_majorities(problems: Sequence[Problem]) -> list[Problem]:
    """An answer that comes once is no baseline: it would score on the very prompt that it was taken from."""
    counts = Counter((p.template, p.grader.answer) for p in problems if p.answer is not None)
    majority = dict(pair for pair, count in reversed(counts.most_common()) if count > 1)
    return [replace(problem, majority=majority.get(problem.template)) for problem in problems]


class _RecordReader:
    def __init__(self, table: Table, columns: Mapping[str, list[str]], operator_words: tuple[str, ...]) -> None:
        self._table, self._columns, self._operator_words = table, columns, operator_words
        self._numbers = next((name for name in table.columns if key(name) == "numbers"), None)
        self._has_filled = False

    def problem(self, record: Mapping[str, Any]) -> Problem:
        source = self._filled(self._field(record, "prompt"), record)
        if not source.strip():
            raise InputError("there is no prompt")
        answer, contrast = (self._answer(self._field(record, field)) for field in ("answer", "contrast"))
        if answer is not None and _TOTALS.fullmatch(source.strip()):
            raise InputError(f"{source.strip()!r} looks like a row of totals, not a question")
        template, fact = (self._field(record, field).strip() for field in ("template", "fact"))
        return Problem(source.strip(" "), answer, "prompts", template, fact, self._operator_words, contrast=contrast)

    def notices(self, problems: Sequence[Problem]) -> list[str]:
        notices = []
        used = {name for names in self._columns.values() for name in names}
        unread = [name for name in self._table.columns if name not in used]
        if self._has_filled:
            unread = [name for name in unread if name != self._numbers]
        unread = [
            name for name in unread if any(record.get(name) not in (None, "") for _, record in self._table.records)
        ]
        if unread or any(names != [field] for field, names in self._columns.items()):
            read = ", ".join(f"{field} from {' + '.join(names)}" for field, names in self._columns.items())
            notices.append(f"Columns: {read}." + f" Not read: {', '.join(unread)}." * bool(unread))
        if self._table.header_at:
            notices.append(f"The header is {self._table.unit} {self._table.header_at}, and all above it is ignored.")
        if 0 < len(unanswered := [p for p in problems if p.answer is None]) < len(problems):
            notices.append(f"{len(unanswered):,} prompt(s) have no answer, such as {shorten(unanswered[0].text)}.")
        texts = [problem.grader.answer or "" for problem in problems if problem.grader.is_text]
        if 0 < len(texts) < sum(problem.answer is not None for problem in problems):
            notices.append(
                f"{len(texts):,} answer(s) are not numbers and are graded as text, such as {shorten(texts[0])}."
            )
        return notices

    def _field(self, record: Mapping[str, Any], field: str) -> str:
        """Several columns are joined by a space, but a body that the question already begins with is not repeated."""
        joined = ""
        for name in self._columns.get(field, ()):
            part = _cell_text(record.get(name), name)
            if not joined.strip() or part.strip().startswith(joined.strip()):
                joined = part
            elif part.strip():
                joined = joined.rstrip(" ") + " " * (not joined.endswith("\n")) + part.lstrip(" ")
        return joined

    def _filled(self, prompt: str, record: Mapping[str, Any]) -> str:
        """`number0` stands for the first of the column `Numbers`."""
        if self._numbers is None or not _PLACEHOLDER.search(prompt):
            return prompt
        cell = record.get(self._numbers)
        numbers = [whole_number(str(n)) for n in (cell if isinstance(cell, list) else str(cell).split())]

        def fill(match: regex.Match) -> str:
            index = int(match[1])
            if index >= len(numbers) or (number := numbers[index]) is None:
                raise InputError(f"the column {self._numbers} has no number for {match[0]}")
            return digits_of(number)

        self._has_filled = True
        return _PLACEHOLDER.sub(fill, prompt)

    def _answer(self, cell: str) -> Answer | None:
        """A number is written plainly, so 7.0 is 7. A leading space is kept."""
        worked = _WORKED.fullmatch(cell.rstrip())
        written = worked["result"] if worked else cell.rstrip()
        if not (text := written.strip()):
            return None
        if _FAILED_CELL.fullmatch(text):
            raise InputError(f"the answer {text} is a spreadsheet's error")
        if self._table.may_have_decimal_commas and _TWO_WAYS.fullmatch(text):
            raise InputError(f"the answer {text} may be a decimal or have thousands. Write it without a separator")
        number = Decimal(text) if _EXPONENT.fullmatch(text) else answer_number(text)
        if number is None and _OTHER_NUMBER.fullmatch(text):
            raise InputError(f"the answer {text!r} is not written like 12, -2.5 or 1,000")
        if number is None:
            return written
        return written.removesuffix(text) + digits_of(number)


def _cell_text(value: object, column: str) -> str:
    if isinstance(value, list) and len(value) == 1:
        [value] = value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if not isinstance(value, str | Real | Decimal):
        raise InputError(f"the column {column} holds a {type(value).__name__}, not text or a number")
    return str(value)


def _numbered(unit: str, numbers: Iterable[int]) -> str:
    """
    >>> _numbered("line", [7, 2, 3, 4])
    'lines 2-4, 7'
    """
    ordered = sorted(numbers)
    runs = [[number for _, number in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    listed = ", ".join(f"{run[0]}" + f"-{run[-1]}" * (len(run) > 1) for run in runs)
    return f"{unit}{'s' * (len(ordered) > 1)} {listed}"
