"""What the user asks of an analysis, and the prompts and method that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import yaml

from focality.errors import InputError
from focality.probe.method import SCORES, TAPS, Method
from focality.runs.about import About
from focality.tasks.prompt_files import read_prompts
from focality.tasks.sampling import Selection, matches, require_matches, select
from focality.tasks.task import SHIPPED, Problem, load_task
from focality.tasks.words import OPERATOR_WORDS


@dataclass(frozen=True)
class Request:
    """`python analyze.py --help` explains each field. What is left out follows the first run or checkpoint."""

    tasks: Sequence[str] = ()
    templates: Sequence[str] = ()
    count: int | None = None
    accuracy_count: int | None = None
    prompts: Path | None = None  # a file, measured in place of the tasks
    prompt: Sequence[str] = ()  # texts to look at closely, one for each --prompt
    layer: int | None = None
    tap: str | None = None
    score: str | None = None
    mask: str | int | None = None
    sensitivity: bool = False
    noise: bool = False
    base_model: str | None = None
    accelerator: str = "auto"
    devices: int = 1
    arithmetic: str = "float32"
    cache: Path | None = None

    @property
    def chooses_prompts(self) -> bool:
        return bool(self.tasks or self.templates or self.count is not None or self.accuracy_count or self.prompts)

    @property
    def needs_weights(self) -> bool:
        """Whether even a run whose tables answer the rest has to be loaded."""
        return bool(self.prompt or self.sensitivity or self.noise)

    @property
    def cache_folder(self) -> Path:
        return Path(self.cache or platformdirs.user_cache_path("focality")).expanduser()

    def is_answered_by(self, run: About) -> bool:
        """A run's tables answer a request unless it asks for another method or for a file of prompts."""
        return self.method(run) == run.method and not self.prompts

    def method(self, about: About | None) -> Method:
        stored = about.method if about else Method()
        tap = self.tap or (Method.tap if stored.tap == "output" else stored.tap)
        return Method(tap, self.score or stored.score, stored.mask if self.mask is None else self.mask)

    def _selections(self, about: About | None) -> list[Selection]:
        if about and about.selections:
            known = {selection.task.name: selection for selection in about.selections}
        else:
            defaults = yaml.safe_load((SHIPPED.parent / "train.yaml").read_bytes())["tasks"]
            known = {name: _whole(name, task["held_out"]) for name, task in defaults.items()}
        chosen = [known.get(task) or _whole(task, 5) for task in dict.fromkeys(self.tasks)] or list(known.values())
        if len({selection.task.name for selection in chosen}) < len(chosen):
            raise InputError("Two tasks have the same name.")
        return chosen

    def operator_words(self, about: About | None) -> tuple[str, ...]:
        """For prompts that come from no template: the usual ones, and those of the tasks in play."""
        return (*OPERATOR_WORDS, *(word for s in self._selections(about) for word in s.task.operator_words))

    def problems(self, about: About | None) -> tuple[list[Problem], list[Problem]]:
        """Those to answer and those to probe."""
        if self.prompts:
            if self.templates or self.count is not None or self.accuracy_count:
                raise InputError("--prompts takes the whole file; it does not go with --templates or a count.")
            problems = read_prompts(Path(self.prompts).expanduser(), self.operator_words(about))
            return problems, problems
        selections = self._selections(about)
        require_matches(self.templates, [selection.task for selection in selections])
        return select([narrowed for selection in selections if (narrowed := self._narrowed(selection))])

    def _narrowed(self, selection: Selection) -> Selection | None:
        task, patterns = selection.task, selection.probe_templates
        if self.templates:
            patterns, templates = None, tuple(t for t in task.templates if matches(t.name, self.templates))
            if not templates:
                return None
            task = task.model_copy(update={"templates": templates})
        answered = self.accuracy_count or self.count or selection.held_out
        probed = min(selection.probe_prompts, answered) if self.count is None else self.count
        return Selection(task=task, held_out=max(answered, probed), probe_prompts=probed, probe_templates=patterns)


def _whole(task: str, count: int) -> Selection:
    return Selection(task=load_task(task), held_out=count, probe_prompts=count)


def other_methods(base: Method, masks: Sequence[str | None]) -> list[Method]:
    """`base`, every tap and score with its mask, and both feature scores with each other mask."""
    tap = Method.tap if base.tap == "output" else base.tap
    methods = [base, *(Method(t, score, base.mask) for score in SCORES for t in TAPS)]
    methods += [Method(tap, score, mask) for mask in masks for score in ("cosine", "projection")]
    return list(dict.fromkeys(methods))
