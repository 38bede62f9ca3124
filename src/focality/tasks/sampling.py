"""Held-out prompts, and training samples that never repeat one."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from hashlib import sha256
from itertools import islice, zip_longest
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from focality.errors import InputError
from focality.tasks.pools import MAX_CANDIDATES, Limits, Pool, pools
from focality.tasks.problem import PLAIN, Facts, Format, Problem, as_problems
from focality.tasks.task import Checked, MaxResult, Task
from focality.tasks.task_files import load_task
from focality.tasks.words import has_number

HELD_OUT, TRAINING, SHOTS = range(3)  # separate random streams


def _unseen(problems: Iterable[Problem], seen: set[str]) -> Iterator[Problem]:
    for problem in problems:
        if problem.text not in seen:
            seen.add(problem.text)
            yield problem


def in_turn(streams: Iterable[Iterable[Problem]]) -> Iterator[Problem]:
    """One of each, and then another of each, so that any first part is spread evenly too."""
    return (problem for turn in zip_longest(*streams) for problem in turn if problem)


def held_out(task: Task | str | Path, per_template: int, templates: Collection[str] | None = None) -> list[Problem]:
    """The first prompts of each template's fixed list. `templates` are names or patterns, such as `add_*`."""
    task = task if isinstance(task, Task) else load_task(task)
    if isinstance(templates, str):
        raise InputError("Give a list of templates, even for one.")
    require_matches(templates, task.template_names)
    problems: list[Problem] = []
    seen: set[str] = set()
    for pool in pools(task, [HELD_OUT], Limits(*task.held_out_operands)):
        found = list(islice(_unseen(pool, seen), per_template))
        if not matches(pool.name, templates):  # its prompts are still taken, so the others are the same as beside it
            continue
        if len(found) < per_template:
            kind = "rows" if task.rows else "valid problems with operands from {} to {}".format(*task.held_out_operands)
            raise InputError(
                f"{f'Template {pool.name}' if pool.name else f'Task {task.name}'} has only {len(found)} {kind}, "
                f"fewer than the {per_template} held-out prompts asked for."
            )
        majority = pool.majority()
        problems += [replace(problem, majority=majority) for problem in found]
    return problems


def first_of_each_template(problems: Iterable[Problem], count: int | None) -> list[Problem]:
    """None takes all."""
    taken, chosen = Counter[str](), []
    for problem in problems:
        if count is None or taken[problem.template] < count:
            taken[problem.template] += 1
            chosen.append(problem)
    return chosen


def seeded_sample(problems: Sequence[Problem], count: int, seed: int) -> list[Problem]:
    """In their given order. The choice depends on the texts alone, and a larger sample holds a smaller one."""
    drawn = sorted((problem.text for problem in problems), key=lambda text: sha256(f"{seed} {text}".encode()).digest())
    texts = set(drawn[:count])
    return [problem for problem in problems if problem.text in texts]


def matches(name: str, patterns: Collection[str] | None) -> bool:
    """Whether a template is chosen by these names or patterns such as `add_*`. None chooses all."""
    return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)


class Selection(Checked):
    """A task, and which of its held-out prompts are answered and probed. Counts are for each template."""

    task: Task
    held_out: PositiveInt
    probe_prompts: NonNegativeInt
    probe_templates: tuple[str, ...] | None = None
    templates: tuple[str, ...] | None = None  # the others are not even answered

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.probe_prompts > self.held_out:
            raise ValueError(f"probe_prompts is {self.probe_prompts}, but only {self.held_out} are held out")
        require_matches(self.probe_templates, self.task.template_names)
        return self

    def problems(self, format: Format = PLAIN) -> tuple[list[Problem], list[Problem]]:
        """Those to answer, and the part of them to probe. A table's rows that cannot be probed are passed over."""
        answered = as_problems(held_out(self.task, self.held_out, self.templates), format)
        chosen = (problem for problem in answered if matches(problem.template, self.probe_templates))
        possible = (problem for problem in chosen if not (self.task.rows and problem.obstacle))
        return answered, first_of_each_template(possible, self.probe_prompts)


def passed_over_notices(answered: Sequence[Problem], probed: Sequence[Problem]) -> list[str]:
    """For the held-out rows of tables, in their format."""
    tasks = {problem.task for problem in probed}
    stuck = [p for p in answered if p.task in tasks and not p.origin and p.players and p.obstacle]
    return [f"The probe passes over {len(stuck):,} held-out row(s). {stuck[0].obstacle}"] if stuck else []


def require_matches(patterns: Collection[str] | None, names: Sequence[str]) -> None:
    for pattern in patterns or ():
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(f"No template matches {pattern!r}. There are: {', '.join(names) or 'none'}.")


def select(
    selections: Sequence[Selection], trained: Collection[str] = (), formats: Mapping[str, Format] | None = None
) -> tuple[list[Problem], list[Problem]]:
    """The problems to answer and to probe, less the prompts that were `trained` on. `formats` is by task."""
    parts = [selection.problems(formats[selection.task.name] if formats else PLAIN) for selection in selections]
    answered, probed = ([p for part in parts for p in part[i] if p.text not in trained] for i in (0, 1))
    return answered, probed


class DataSettings(Checked):
    """How training samples are drawn."""

    max_operand: Annotated[int, Field(ge=1, le=10**9)] = 100
    max_result: MaxResult = 1000
    hold_out_facts: bool = False

    def limits(self, task: Task) -> Limits:
        """A task with its own range of operands is not held to the usual limit of results."""
        if task.train_operands:
            return Limits(*task.train_operands, task.max_result or np.inf)
        return Limits(1, self.max_operand, task.max_result or self.max_result)


@dataclass(frozen=True)
class Sampler:
    """Draws training samples, none of which is held out or among the `shots`."""

    held_out: Sequence[Problem]
    seed: int = 0
    data: DataSettings = field(default_factory=DataSettings)
    shots: Sequence[Problem] = ()

    def __call__(self, task: Task, count: int) -> list[Problem]:
        """Distinct samples, dealt from the templates in turn."""
        if self.data.hold_out_facts and not all(row.fact or has_number(row.prompt) for row in task.rows):
            raise InputError(f"To hold out facts, the table of task {task.name} needs a column `fact` that names them.")
        found: list[Pool] = list(pools(task, [TRAINING, self.seed], self.data.limits(task)))
        seen = {problem.text for problem in (*self.held_out, *self.shots)}
        banned = Facts(self.held_out if self.data.hold_out_facts else ())
        streams = [_unseen((problem for problem in pool if problem not in banned), seen) for pool in found]
        available, which = sum(map(len, found)), "in all"
        if count <= available or available < 100_000:  # counting a large pool exactly is not worth the wait
            samples = list(islice(in_turn(streams), count))
            if len(samples) == count:
                return samples
            available, which = (
                len(samples),
                f"besides the held-out {'facts' if self.data.hold_out_facts else 'prompts'}",
            )
        raise InputError(
            f"Task {task.name} needs {count:,} training samples, but only {available:,} were found {which}. "
            f"Lower tasks.{task.name}.samples{self._other_ways(task)}."
        )

    def _other_ways(self, task: Task) -> str:
        if task.rows:
            return ""
        limits = self.data.limits(task)
        operands = f"tasks.{task.name}.train_operands" if task.train_operands else f"data.max_operand ({limits.most:,})"
        name = "the task's max_result" if task.max_result else "data.max_result"
        results = f", or raise {name} ({limits.max_result:,})" if limits.max_result < np.inf else ""
        if any(limits.is_sampled(len(template.arithmetic.operands)) for template in task.templates):
            why = f"Only {MAX_CANDIDATES:,} random combinations of operands are tried, and few large ones are valid"
            return f", or lower {operands}{results}. {why}"
        return f", or raise {operands}{results}"
