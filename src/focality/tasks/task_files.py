"""Loading a task from YAML or from a table of prompts and answers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from focality.errors import InputError, blaming
from focality.files import read_text
from focality.tasks.prompt_files import read_prompts
from focality.tasks.table_files import TABLE_ENDINGS
from focality.tasks.task import Task
from focality.terminal import say

SHIPPED = Path(__file__).parents[1] / "configs" / "task"
MAX_NESTING = 20  # of a task file, which needs 4 levels


class _TextLoader(yaml.BaseLoader):
    """Every value is text (`no` and `on` are words in many languages), and no key may repeat."""

    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self._depth == MAX_NESTING:
            raise InputError(f"it is nested over {MAX_NESTING} deep at line {self.line + 1}")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is given twice", problem_mark=node.start_mark)
        return mapping

    def construct_scalar(self, node: Any) -> Any:
        """The style `>` only wraps a long line, so the line break that it leaves at the end is not part of the text."""
        text = super().construct_scalar(node)
        return text.removesuffix("\n") if node.style == ">" else text


def load_task(source: str | Path, name: str | None = None, **changes: Any) -> Task:
    """A shipped task by its name, a YAML file or a table. It is named after the file, unless `name` is given.

    `changes` replace the file's own fields, except where they are None.
    """
    shipped = sorted(path.stem for path in SHIPPED.glob("*.yaml"))
    path = SHIPPED / f"{source}.yaml" if source in shipped else Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"Unknown task {str(source)!r}. Give a YAML file, a table, or one of: {', '.join(shipped)}.")
    fields: dict[str, Any] = {"table": path.name} if path.suffix.lower() in TABLE_ENDINGS else _read_yaml(path)
    given = {key: value for key, value in (changes | {"name": name}).items() if value is not None}
    fields = {"name": path.stem} | fields | given
    with blaming(f"{path} is not a valid task", ValidationError):
        if "table" in fields:
            table = path.parent / Path(TypeAdapter(str).validate_python(fields.pop("table"))).expanduser()
            fields["rows"] = _rows(table, TypeAdapter(dict[str, str]).validate_python(fields.pop("columns", {})))
        return Task.model_validate(fields)


def _read_yaml(path: Path) -> dict[str, Any]:
    text, hint = read_text(path), "a text that starts with { or [ needs quotes"
    with blaming(f"{path} is not valid YAML ({hint})", yaml.YAMLError), blaming(f"{path} is not a task", InputError):
        fields = yaml.load(text, _TextLoader)
    if not isinstance(fields, dict):
        raise InputError(f"{path} is not a task: it needs a `templates:` list, or a `table:`.")
    return fields


def _rows(path: Path, columns: Mapping[str, str]) -> list[dict[str, Any]]:
    file = read_prompts(path, columns=columns)
    for problem in file.problems:
        if problem.answer is None:
            raise InputError(f"{path}, {file.unit} {file.places[problem.text]}: a task needs an answer in every row.")
    unclear = [problem for problem in file.problems if not problem.players]  # other obstacles depend on the format
    for notice in file.notices + file.obstacle_notices(unclear):
        say(f"{path.name}: {notice}")
    fields = "answer", "contrast", "template", "fact"
    return [{"prompt": p.source} | {name: getattr(p, name) for name in fields} for p in file.problems]
