"""The choices that change answer effects."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError

from focality.errors import blaming
from focality.tasks.problem import Problem
from focality.tasks.task import Checked, Names

MAX_PROMPTS = 2_000_000  # that are run for one wording
NEEDS_A_TEMPLATE = "It is from no template. Exchanging its operands and its operation needs a task of templates."


class EffectSettings(Checked):
    tasks: Names | None = None  # None is all
    donors: Annotated[int, Field(ge=1, le=MAX_PROMPTS)] = 16  # drawn from a grid of over `max_grid` prompts
    max_grid: Annotated[int, Field(ge=0, le=MAX_PROMPTS)] = 30_000

    @classmethod
    def of(cls, given: bool | Mapping[str, Any]) -> Self:
        """From on or off, or from some of the fields."""
        with blaming("Bad settings for answer effects", ValidationError):
            return cls.model_validate({"tasks": None if given else []} if isinstance(given, bool) else given)

    def chosen(self, problems: Sequence[Problem]) -> list[Problem]:
        """Those that have an answer, and whose task is measured."""
        return [p for p in problems if p.answer is not None and (self.tasks is None or p.task in self.tasks)]

    @property
    def resampling(self) -> tuple[int, int]:
        """Effects are comparable where this is the same."""
        return self.donors, self.max_grid
