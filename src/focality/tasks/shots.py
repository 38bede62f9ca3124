"""A format as the user sets it, and the solved examples that it puts before each prompt."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from focality.errors import InputError
from focality.tasks.pools import pools
from focality.tasks.problem import REPLY, Facts, Format, Problem
from focality.tasks.sampling import SHOTS, DataSettings, Selection, held_out, in_turn
from focality.tasks.task import Checked, Text
from focality.tasks.words import shorten


class FormatSettings(Checked):
    """A Format whose shots are still to be drawn."""

    chat: bool = False
    reply: Text = REPLY
    prefix: Text = ""
    shots: NonNegativeInt = 0
    digits: bool = False
    players: int | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.with_shots(())
        return self

    @classmethod
    def of(cls, format: Format) -> Self:
        return cls.model_validate(
            {name: getattr(format, name) for name in cls.model_fields} | {"shots": len(format.shots)}
        )

    def __str__(self) -> str:
        """
        >>> str(FormatSettings(chat=True, shots=4))
        "chat with the reply begun as 'The answer is', 4 shot(s)"
        """
        reply = f"the reply begun as {shorten(self.reply)}" if self.reply else "a free reply"
        parts = {
            f"chat with {reply}": self.chat,
            f"the prefix {shorten(self.prefix)}": self.prefix,
            f"{self.shots} shot(s)": self.shots,
            "digits as players": self.digits,
            f"at most {self.players} players": self.players,
        }
        return ", ".join(part for part, is_set in parts.items() if is_set) or "plain"

    def with_shots(self, shots: Sequence[Problem]) -> Format:
        return Format(self.chat, self.reply, self.prefix, shots, self.digits, self.players)

    def by_task(
        self, selections: Sequence[Selection], data: DataSettings, also_held_out: Sequence[Problem] = ()
    ) -> dict[str, Format]:
        """Each task has one list of shots, drawn like its training samples but with no seed of the run's."""
        return {each.task.name: self.with_shots(self._draw(each, data, also_held_out)) for each in selections}

    def _draw(self, selection: Selection, data: DataSettings, also_held_out: Sequence[Problem]) -> list[Problem]:
        if not self.shots:
            return []
        task = selection.task
        banned = Facts([*held_out(task, selection.held_out), *also_held_out])
        streams = [_new_facts(pool, banned) for pool in pools(task, [SHOTS], data.limits(task))]
        order = np.random.default_rng(SHOTS).permutation(len(streams))  # so that the shots differ in their operation
        shots = list(islice(in_turn(streams[i] for i in order), self.shots))
        if len(shots) < self.shots:
            raise InputError(
                f"Task {task.name} has only {len(shots)} facts besides the held-out ones, too few for {self.shots} "
                "shots. Hold out fewer prompts, or give it more training problems."
            )
        return shots

    def from_file(
        self, problems: Sequence[Problem], also_held_out: Sequence[Problem] = ()
    ) -> tuple[Format, list[Problem]]:
        """The format, and the problems that are left: those whose fact is not that of a shot."""
        solved = [problem for problem in problems if problem.answer is not None] if self.shots else []
        shuffled = (solved[i] for i in np.random.default_rng(SHOTS).permutation(len(solved)))
        shots = list(islice(_new_facts(shuffled, Facts(also_held_out)), self.shots))
        given = Facts(shots)
        rest = [problem for problem in problems if problem not in given]
        if len(shots) < self.shots or not rest:
            raise InputError(f"The file has too few prompts with answers to give {self.shots} of them as shots.")
        return self.with_shots(shots), rest


def _new_facts(problems: Iterable[Problem], facts: Facts) -> Iterable[Problem]:
    """`facts` gains those that are given."""
    for problem in problems:
        if problem not in facts:
            facts.add(problem)
            yield problem
