"""A user's own prompts, from text, CSV or JSON Lines."""

import csv
import io
import json
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import regex

from focality.errors import InputError, blaming
from focality.files import read_text
from focality.tasks.answers import whole_number
from focality.tasks.task import Problem
from focality.tasks.words import OPERATOR_WORDS

FIELDS = {
    "prompt": "prompt",
    "prompts": "prompt",
    "question": "prompt",
    "answer": "answer",
    "answers": "answer",
    "template": "template",
}
Records = Iterator[tuple[int, dict[str, Any]]]  # each with its line number


def read_prompts(path: Path, operator_words: Collection[str] = OPERATOR_WORDS) -> list[Problem]:
    """The file's ending says its format. A prompt that is given twice counts once."""
    reader = {".csv": _csv, ".tsv": _csv, ".jsonl": _json_lines, ".ndjson": _json_lines, ".json": _json_lines}
    text, problems = regex.sub(r"\r\n?", "\n", read_text(path)).replace("\x1a", ""), dict[str, Problem]()
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV in UTF-8.")
    for line, record in reader.get(path.suffix.lower(), _lines)(text, path):
        with blaming(f"{path}, line {line}", InputError):
            if not isinstance(source := record.get("prompt"), str) or not source.strip():
                raise InputError("there is no prompt")
            template = str(record.get("template") or "").strip()
            problem = Problem(
                source.strip(), _answer(record.get("answer")), "prompts", template, "", tuple(operator_words)
            )
            problem.prompt.require_probeable()
            if problem.answer is not None and problem.prompt.roles in (("context",), ("operator",)):
                raise InputError(f"{problem.text!r} looks like a row of totals, not a question")
            if problems.setdefault(problem.text, problem) != problem:
                raise InputError("this prompt came before, with another answer, template or marks")
    if not problems:
        raise InputError(f"{path} has no prompts.")
    counts = Counter((p.template, p.answer) for p in problems.values() if p.answer is not None)
    # An answer that comes once is no baseline: it would score on the very prompt that it was taken from.
    majority = dict(pair for pair, count in reversed(counts.most_common()) if count > 1)
    return [replace(problem, majority=majority.get(problem.template)) for problem in problems.values()]


def _answer(value: Any) -> int | float | None:
    if value is None or not str(value).strip():
        return None
    text = str(value).strip()
    number = Fraction(text) if regex.fullmatch(r"-?\d+(\.\d+)?[eE][-+]?\d\d?", text) else whole_number(text)
    if number is None:
        raise InputError(f"the answer {value!r} is not a number such as 12, -2.5 or 1,000")
    return int(number) if number.denominator == 1 else float(number)


def _field(name: str) -> str | None:
    return FIELDS.get(name.strip().casefold())


def _lines(text: str, path: Path) -> Records:
    for line, content in enumerate(text.split("\n"), 1):
        if "\t" in content.strip():
            raise InputError(
                f"{path}, line {line}: a tab suggests columns. Name the file .tsv, with a `prompt` column."
            )
        if regex.match(r"\s*(\d+[.)]|[#•])\s", content):
            raise InputError(
                f"{path}, line {line}: this looks like a list item or a comment, and the model would read it. "
                "Remove the mark, or use a .csv file."
            )
        if content.strip():
            yield line, {"prompt": content}


def _json_lines(text: str, path: Path) -> Records:
    for line, content in enumerate(text.split("\n"), 1):
        if content.strip():
            with blaming(f"{path}, line {line}: not one JSON object", ValueError, RecursionError):
                record = json.loads(content, parse_float=str)
            if isinstance(record, str):
                record = {"prompt": record}
            if not isinstance(record, dict):
                raise InputError(f'{path}, line {line}: expected an object such as {{"prompt": "..."}}.')
            yield line, {_field(key) or "": value for key, value in record.items()}


def _csv(text: str, path: Path) -> Records:
    """The header is the first row with a cell `prompt`, which also shows the delimiter. Titles may precede it."""
    lines = text.split("\n")
    for start, content in enumerate(lines):  # noqa: B007
        headers = {d: [_field(cell) for cell in next(csv.reader([content], delimiter=d), [])] for d in ",;\t|"}
        if delimiter := next((d for d, header in headers.items() if "prompt" in header), None):
            break
    else:
        raise InputError(f"{path} has no header row with a column named `prompt`.")
    header = headers[delimiter]
    if len(named := list(filter(None, header))) > len(set(named)):
        raise InputError(f"{path}, line {start + 1}: two columns mean the same thing.")
    rows = csv.reader(
        io.StringIO("\n".join(lines[start + 1 :])), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    with blaming(f"{path} has a broken quote", csv.Error):
        for row in rows:
            line, record = start + 1 + rows.line_num, dict(zip(header, row, strict=False))
            if not any(map(str.strip, row)) or list(map(_field, row)) == header:
                continue
            if any(map(str.strip, row[len(header) :])):
                raise InputError(
                    f"{path}, line {line}: more cells than columns. Quote any text that has a {delimiter!r}."
                )
            if delimiter != "," and regex.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", record.get("answer", "").strip()):
                raise InputError(
                    f"{path}, line {line}: the answer {record['answer']} may be a decimal or have thousands. "
                    "Write it without a thousands separator."
                )
            yield line, {name or "": value for name, value in record.items()}
