"""From targets to a report. Run folders are drawn from their tables, without importing torch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from focality.analysis.request import Request
from focality.errors import InputError
from focality.report.curves import Curves
from focality.report.findings import sensitivity
from focality.report.page import Report
from focality.runs.about import About
from focality.runs.folder import Run, RunFolder, load_run
from focality.tasks.task import Problem
from focality.tasks.words import Prompt
from focality.terminal import console

if TYPE_CHECKING:
    from focality.analysis.subjects import Subject


def analyze(targets: Sequence[str | Path], request: Request | None = None) -> Report | None:
    """Targets are run folders, checkpoints, PEFT adapters and models. None on all but the first process."""
    request, names = request or Request(), _names([run for target in targets for run in _expand(str(target))])
    runs = {target: replace(load_run(target), name=name) for target, name in names.items() if _is_run(target)}
    # A run's tables answer a request unless it asks for another method or other prompts.
    stored = {
        t: run for t, run in runs.items() if request.method(run.about) == run.about.method and not request.prompts
    }
    if len(stored) == len(names) and not request.needs_weights:
        return Report([Curves(_narrowed(run, request)) for run in stored.values()])

    from focality.analysis.subjects import Subject

    subjects = {}
    for target, name in names.items():
        if target not in runs:
            subjects[target] = Subject.of(target, name, request.base_model)
        elif target not in stored or request.needs_weights:
            subjects[target] = Subject.of_run(runs[target], RunFolder(target), request.base_model)
    return _measure({target: runs.get(target) or subjects[target] for target in names}, stored, subjects, request)


def _measure(
    targets: Mapping[str, "Run | Subject"],
    stored: Mapping[str, Run],
    subjects: Mapping[str, "Subject"],
    request: Request,
) -> Report | None:
    from focality.analysis.measuring import Measurer, sensitivity_methods

    about: About | None = next((target.about for target in targets.values() if target.about), None)
    method, measurer = request.method(about), Measurer(request)
    prompts = [Prompt.parse(text, request.operator_words(about)) for text in request.prompt]
    studies = [measurer.study(subject, prompt, method) for prompt in prompts for subject in subjects.values()]
    answered, probed = _untrained(request.problems(about), [target.samples for target in targets.values()])
    if (request.sensitivity or request.noise) and not probed:
        raise InputError("--sensitivity and --noise need prompts to probe. Raise --count.")
    methods = sensitivity_methods(list(subjects.values()), method) if request.sensitivity else [method]
    # The held-out sets can take hours, so a request for single prompts alone leaves them out.
    only_prompts = bool(prompts) and not request.chooses_prompts
    measured = {
        target: measurer.runs(subject, answered, probed, methods)
        for target, subject in subjects.items()
        if request.sensitivity or not (target in stored or only_prompts)
    }
    noise = [measurer.noise(subject, probed, method) for subject in subjects.values() if request.noise]
    if not measurer.work():
        return None

    checks = {"noise": pd.concat([read() for read in noise])} if noise else {}
    if request.sensitivity:
        checks["sensitivity"] = sensitivity([Curves(read(m)) for read in measured.values()] for m in methods)
    runs = [
        _narrowed(stored[t], request) if t in stored else measured[t](method)
        for t in targets
        if t in stored or t in measured
    ]
    return Report([Curves(run) for run in runs], [read() for read in studies], checks)


def _expand(target: str) -> list[str]:
    """A sweep's folder stands for its runs."""
    sweep = Path(target).expanduser()
    runs = sorted(str(path.parent) for path in sweep.glob("*/run.json")) if (sweep / "multirun.yaml").exists() else []
    return runs or [target]


def _is_run(target: str) -> bool:
    """A stage's adapter also has its run's description."""
    return RunFolder(target).exists() and not (Path(target).expanduser() / "adapter_config.json").exists()


def _names(targets: Sequence[str]) -> dict[str, str]:
    """The shortest ending of each target's path that tells it from the others."""
    paths = {target: Path(target).expanduser().resolve() for target in targets}
    paths = {target: path for path, target in {path: target for target, path in paths.items()}.items()}
    parts = {
        t: [part for part in p.parts[1:] if part not in ("checkpoints", "adapters")] or [t] for t, p in paths.items()
    }
    names = {}
    for target, mine in parts.items():
        length = 2 if paths[target].parent.name in ("checkpoints", "adapters") else 1
        while length < len(mine) and sum(other[-length:] == mine[-length:] for other in parts.values()) > 1:
            length += 1
        names[target] = "/".join(mine[-length:]).removesuffix(".ckpt")
    return names if len(set(names.values())) == len(names) else {target: target for target in names}


def _untrained(problems: tuple[list[Problem], list[Problem]], samples: list[pd.DataFrame]) -> list[list[Problem]]:
    trained = {prompt for table in samples for prompt in table["prompt"]}
    answered, probed = ([problem for problem in part if problem.text not in trained] for part in problems)
    if not answered:
        raise InputError("Every one of the prompts was trained on by a target.")
    if dropped := len(problems[0]) - len(answered):
        console.print(f"{dropped} prompts are left out, since a target was trained on them.")
    return [answered, probed]


def _narrowed(run: Run, request: Request) -> Run:
    if not request.chooses_prompts:
        return run
    answered, probed = ({problem.text for problem in part} for part in request.problems(run.about))
    narrowed = run.on_prompts(answered, probed)
    if narrowed.accuracy.empty:
        raise InputError(f"The run {run.name} has none of these prompts. To measure them, give one of its checkpoints.")
    if lacking := len(probed) - narrowed.controls["prompt"].nunique():
        console.print(
            f"{run.name} did not probe {lacking} of these prompts. To measure them, give one of its checkpoints."
        )
    return narrowed
