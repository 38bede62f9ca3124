"""A task is a list of templates, each with a formula, or a table of prompts and answers."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import regex
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from focality.games.roles import types_among
from focality.tasks.answers import Answer
from focality.tasks.formula import Formula
from focality.tasks.problem import Problem
from focality.tasks.words import OPERATOR_WORDS, Prompt

_SLOT = regex.compile(r"\{\s*(\w+)\s*\}")


def _rising(ends: tuple[int, int]) -> tuple[int, int]:
    if ends[0] > ends[1]:
        raise ValueError("a range is [least, most]")
    return ends


Text = Annotated[str, Field(coerce_numbers_to_str=True)]
ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Names = Annotated[list[str], ONE_OR_MORE]
_Operand = Annotated[int, Field(ge=0, le=10**9)]
OperandRange = Annotated[tuple[_Operand, _Operand], AfterValidator(_rising)]
MaxResult = Annotated[int, Field(ge=1, le=10**15)]


class Checked(BaseModel):
    """Values from a user's file or command line: typed, checked, and with no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Template(Checked):
    name: Annotated[str, Field(min_length=1)]
    formula: str
    text: str
    wording: Text | None = None  # the templates of one wording say the same of different operations

    @cached_property
    def arithmetic(self) -> Formula:
        return Formula(self.formula)

    @cached_property
    def _pattern(self) -> str:
        return _SLOT.sub(lambda slot: f"{{{self.arithmetic.operands.index(slot[1])}}}", self.text)

    def fill(self, operands: Sequence[object]) -> str:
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


class Row(Checked):
    prompt: str
    answer: str
    contrast: str | None = None
    template: str = ""
    fact: str = ""


class Task(Checked):
    name: Annotated[str, Field(min_length=1)]
    operator_words: tuple[str, ...] = OPERATOR_WORDS
    space_before_answer: bool | None = None  # None follows the usual rule
    rows: tuple[Row, ...] = ()  # a table, in place of the rest
    templates: tuple[Template, ...] = ()
    train_operands: OperandRange | None = None  # None follows the run's settings, as does `max_result` with it
    max_result: MaxResult | None = None  # of training samples
    held_out_operands: OperandRange = (1, 9)
    allow_zero: bool = False  # as a result
    allow_negative: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        for word in self.operator_words:
            if Prompt.parse(word).words != (word,):
                raise ValueError(f"{word!r} is not one word; mark it in the templates as [[{word}|operator]]")
        if bool(self.rows) == bool(self.templates):
            raise ValueError("a task has either a list of `templates` or a `table`")
        if self.rows:
            self._check_table()
        else:
            self._check_templates()
        return self

    def _check_table(self) -> None:
        for name in "train_operands", "max_result", "held_out_operands", "allow_zero", "allow_negative":
            if getattr(self, name) != Task.model_fields[name].default:
                raise ValueError(f"{name} is for templates, and a table has no operands to draw")

    def _check_templates(self) -> None:
        examples = [self.example(template).prompt for template in self.templates]
        types_among(example.roles for example in examples)
        for what, values in ("name", self.template_names), ("text", [example.text for example in examples]):
            [(value, count)] = Counter(values).most_common(1)
            if count > 1:
                raise ValueError(f"{count} templates have the {what} {value!r}")
        first_of: dict[str, Template] = {}
        for template in self.templates:
            first = template if template.wording is None else first_of.setdefault(template.wording, template)
            if first.arithmetic.operands != template.arithmetic.operands:
                raise ValueError(f"{first.name} and {template.name} have one wording, but not the same operands")

    @property
    def template_names(self) -> list[str]:
        return [template.name for template in self.templates] or list(dict.fromkeys(row.template for row in self.rows))

    def results(self, template: Template, operands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For [rows, operands]: the results, and whether each makes a valid problem."""
        results, valid = template.arithmetic.whole_results(operands)
        if not self.allow_zero:
            valid &= results != 0
        if not self.allow_negative:
            valid &= results >= 0
        return results, valid

    def problem(self, source: str, answer: Answer | None, template: str, fact: str = "", **fields: Any) -> Problem:
        words, space = self.operator_words, self.space_before_answer
        return Problem(source, answer, self.name, template, fact, words, space=space, **fields)

    def table(self) -> list[Problem]:
        return [
            self.problem(row.prompt, row.answer, row.template, row.fact, contrast=row.contrast) for row in self.rows
        ]

    def example(self, template: Template) -> Problem:
        """The template's shape, for checks: it has no answer."""
        return self.problem(template.fill(range(1, len(template.arithmetic.operands) + 1)), None, template.name)
