"""The problems that a request chooses: a file's, the held-out ones of tasks, and those to look at closely."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import yaml

from focality.analysis.request import Request
from focality.errors import InputError
from focality.games.roles import types_among
from focality.runs.about import About
from focality.tasks.grouping import GROUPED_PLAYERS
from focality.tasks.problem import Format, Problem, as_problems
from focality.tasks.prompt_files import PromptFile, read_prompts
from focality.tasks.sampling import (
    DataSettings,
    Selection,
    first_of_each_template,
    matches,
    passed_over_notices,
    require_matches,
    seeded_sample,
    select,
)
from focality.tasks.shots import FormatSettings
from focality.tasks.task_files import SHIPPED, load_task
from focality.tasks.words import OPERATOR_WORDS
from focality.terminal import console, is_first_process, say


@dataclass(frozen=True)
class ChosenPrompts:
    request: Request
    about: About | None  # of the run that gives the request's defaults

    @cached_property
    def format(self) -> FormatSettings:
        return self.request.format(self.about)

    def measured(self) -> tuple[list[Problem], list[Problem]]:
        """Those to answer and those to probe."""
        return self._of_file() if self.request.prompts else self._of_tasks()

    def studied(self) -> list[Problem]:
        """For `--prompt`. Their shots come from the file, or else from the first task that is probed."""
        request = self.request
        for name, given in ("answer", request.answer), ("contrast", request.contrast):
            if len(given) not in (0, len(request.prompt)):
                raise InputError(f"Give one --{name} for each --prompt, or none.")
        problems = [
            Problem(text, answer, operator_words=self._operator_words, contrast=contrast)
            for text, answer, contrast in zip_longest(request.prompt, request.answer, request.contrast)
        ]
        if not problems:
            return []
        if request.prompts:
            format = self.format.from_file(self._file.problems, also_held_out=problems)[0]
        else:
            [format] = self._formats(
                [max(self._selections, key=lambda each: each.probe_prompts > 0)], problems
            ).values()
        problems = as_problems(problems, format)
        for problem in problems if request.wants_exact_games else ():
            problem.require_probeable()
        return problems

    @cached_property
    def _file(self) -> PromptFile:
        assert self.request.prompts is not None
        return read_prompts(Path(self.request.prompts).expanduser(), self._operator_words, self.request.columns)

    def _of_file(self) -> tuple[list[Problem], list[Problem]]:
        request, file = self.request, self._file
        require_matches(request.templates, list(dict.fromkeys(problem.template for problem in file.problems)))
        format, rest = self.format.from_file(file.problems)
        chosen = as_problems([p for p in rest if matches(p.template, request.templates or None)], format)
        if request.sample:
            chosen = seeded_sample(chosen, request.sample, request.seed or 0)
        possible = [problem for problem in chosen if request.count != 0 and not problem.obstacle]
        probed = first_of_each_template(possible, request.accuracy_count if request.count is None else request.count)
        first = first_of_each_template(chosen, request.accuracy_count or request.count or None)
        texts = {problem.text for problem in (*first, *probed)}
        answered = [problem for problem in chosen if problem.text in texts]
        notices = file.notices + (file.obstacle_notices(chosen) if request.count != 0 else [])
        if format.shots:
            notices.append(f"{len(file.problems) - len(rest)} prompts are left out, as shots or as the same facts.")
        if request.sample:
            notices.insert(
                0, f"The sample has {len(chosen):,} of {len(rest):,} prompts, with seed {request.seed or 0}."
            )
        for notice in [*notices, *_costly_notices(probed)]:
            say(notice)
        if not probed and all(problem.answer is None for problem in answered):
            raise InputError(f"{request.prompts} has no prompt to probe, and no answers to check.")
        types_among(problem.prompt.roles for problem in probed)
        return answered, probed

    def _of_tasks(self) -> tuple[list[Problem], list[Problem]]:
        whole = self._selections
        require_matches(self.request.templates, [name for each in whole for name in each.task.template_names])
        narrowed = [found for selection in whole if (found := self._narrowed(selection))]
        # Shots come from the whole task, so that a checkpoint reads what its run read, whatever part is asked for.
        formats = self._formats(whole, select(narrowed)[0] if self.format.shots else ())
        answered, probed = select(narrowed, formats=formats)
        for notice in passed_over_notices(answered, probed):
            say(notice)
        return answered, probed

    def _formats(self, selections: Sequence[Selection], also_held_out: Sequence[Problem]) -> dict[str, Format]:
        data = self.about.data if self.about else DataSettings()
        formats = self.format.by_task(selections, data, also_held_out)
        if formats != self.format.by_task(selections, data) and is_first_process():
            console.print("Some of the usual shots would give one of these prompts away, so they are replaced.")
        return formats

    @cached_property
    def _selections(self) -> list[Selection]:
        if self.about and self.about.selections:
            known = {selection.task.name: selection for selection in self.about.selections}
        else:
            defaults = yaml.safe_load((SHIPPED.parent / "train.yaml").read_bytes())["tasks"]
            known = {name: self._whole(name, task["held_out"]) for name, task in defaults.items()}
        names = dict.fromkeys(self.request.tasks)
        chosen = [known.get(name) or self._whole(name, 5) for name in names] or list(known.values())
        if len({selection.task.name for selection in chosen}) < len(chosen):
            raise InputError("Two tasks have the same name.")
        return chosen

    def _whole(self, source: str, count: int) -> Selection:
        """With fewer than `count` prompts of each template if fewer are asked for, since it may have no more."""
        request = self.request
        columns = request.columns if source in request.tasks and not request.prompts else None
        asked = max(request.accuracy_count or 0, request.count or 0) if source in request.tasks else 0
        count = min(count, asked or count)
        return Selection(task=load_task(source, columns=columns or None), held_out=count, probe_prompts=count)

    @property
    def _operator_words(self) -> tuple[str, ...]:
        """For prompts that come from no template: the usual ones, those of the tasks in play, and the user's."""
        of_tasks = (word for selection in self._selections for word in selection.task.operator_words)
        return tuple(dict.fromkeys([*OPERATOR_WORDS, *of_tasks, *self.request.operator_words]))

    def _narrowed(self, selection: Selection) -> Selection | None:
        request, task, patterns, templates = self.request, selection.task, selection.probe_templates, None
        if request.templates:
            patterns = None
            templates = tuple(
                each for each in request.templates if any(matches(n, [each]) for n in task.template_names)
            )
            if not templates:
                return None
        answered = request.accuracy_count or request.count or selection.held_out
        probed = min(selection.probe_prompts, answered) if request.count is None else request.count
        return Selection(
            task=task,
            held_out=max(answered, probed),
            probe_prompts=probed,
            probe_templates=patterns,
            templates=templates,
        )


def _costly_notices(probed: Sequence[Problem]) -> list[str]:
    """One prompt that is just within the limit costs as much as hundreds that are over it, and so are grouped."""
    whole = [p for p in probed if not (p.is_grouped or p.format.players) and p.players > GROUPED_PLAYERS]
    if not whole or not any(problem.is_grouped for problem in probed):
        return []
    share = sum(2**problem.players for problem in whole) / sum(2**problem.players for problem in probed)
    return [
        f"{len(whole):,} prompt(s) are short enough to keep their words, and have {share:.0%} of all masked rows. "
        f"To group them too, add --players {GROUPED_PLAYERS}."
    ]
