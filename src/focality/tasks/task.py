"""A task is a YAML file of templates. A problem is a template with its operands filled in."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import regex
import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from focality.errors import InputError, blaming
from focality.files import read_text
from focality.tasks.formula import Formula
from focality.tasks.words import OPERATOR_WORDS, Prompt, plain

SHIPPED = Path(__file__).parents[1] / "configs" / "task"
MAX_NESTING = 20  # of a task file, which needs 4 levels
_SLOT = regex.compile(r"\{\s*(\w+)\s*\}")


@dataclass(frozen=True)
class Problem:
    source: str  # the prompt, with any [[marks]]
    answer: int | float | None = None
    task: str = "prompts"
    template: str = ""
    fact: str = ""
    operator_words: tuple[str, ...] = OPERATOR_WORDS
    majority: int | float | None = None  # the template's most common answer

    @cached_property
    def text(self) -> str:
        return plain(self.source)

    @cached_property
    def prompt(self) -> Prompt:
        return Prompt.parse(self.source, self.operator_words)


class Checked(BaseModel):
    """Values from a user's file or command line: typed, checked, and with no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Template(Checked):
    name: Annotated[str, Field(min_length=1)]
    formula: str
    text: str

    @cached_property
    def arithmetic(self) -> Formula:
        return Formula(self.formula)

    @cached_property
    def _pattern(self) -> str:
        return _SLOT.sub(lambda slot: f"{{{self.arithmetic.operands.index(slot[1])}}}", self.text)

    def fill(self, operands: Sequence[int]) -> str:
        return self._pattern.format(*operands)

    @model_validator(mode="after")
    def _check(self) -> Self:
        slots = sorted(set(_SLOT.findall(self.text)))
        if slots != list(self.arithmetic.operands):
            raise ValueError(f"{self.name}: the text has {slots} in braces, but the formula is {self.formula!r}")
        if set("{}") & set(_SLOT.sub("", self.text)):
            raise ValueError(f"{self.name}: the text has a brace that is not part of an {{operand}}")
        if regex.search(r"[\d}][.,]?\{|\}[.,]?\d", self.text):
            raise ValueError(f"{self.name}: an operand touches another number, so they would read as one")
        return self


class Task(Checked):
    name: Annotated[str, Field(min_length=1)]
    operator_words: tuple[str, ...] = OPERATOR_WORDS
    templates: Annotated[tuple[Template, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        for word in self.operator_words:
            if Prompt.parse(word).words != (word,):
                raise ValueError(f"{word!r} is not one word; mark it in the templates as [[{word}|operator]]")
        texts = [self.example(template).prompt.text for template in self.templates]
        for what, values in ("name", [template.name for template in self.templates]), ("text", texts):
            [(value, count)] = Counter(values).most_common(1)
            if count > 1:
                raise ValueError(f"{count} templates have the {what} {value!r}")
        return self

    def example(self, template: Template) -> Problem:
        """The template's shape, for checks: it has no answer."""
        source = template.fill(range(1, len(template.arithmetic.operands) + 1))
        return Problem(source, None, self.name, template.name, operator_words=self.operator_words)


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


def load_task(source: str | Path, name: str | None = None) -> Task:
    """A shipped task by its name, or a YAML file. It is named after the file, unless `name` is given."""
    shipped = sorted(path.stem for path in SHIPPED.glob("*.yaml"))
    path = SHIPPED / f"{source}.yaml" if source in shipped else Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"Unknown task {str(source)!r}. Give a YAML file, or one of: {', '.join(shipped)}.")
    text, hint = read_text(path), "a text that starts with { or [ needs quotes"
    with blaming(f"{path} is not valid YAML ({hint})", yaml.YAMLError), blaming(f"{path} is not a task", InputError):
        fields = yaml.load(text, _TextLoader)
    if not isinstance(fields, dict):
        raise InputError(f"{path} is not a task: it needs a `templates:` list.")
    with blaming(f"{path} is not a valid task", ValidationError):
        return Task.model_validate({"name": path.stem} | fields | ({"name": name} if name else {}))
