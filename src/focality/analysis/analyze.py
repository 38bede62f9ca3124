"""From targets to a report. Torch is imported only if something has to be measured."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import pandas as pd

from focality.analysis.chosen_prompts import ChosenPrompts
from focality.analysis.close_up import CloseUp
from focality.analysis.jobs import Jobs
from focality.analysis.names import is_run, name_targets
from focality.analysis.request import Request
from focality.analysis.revisions import is_pattern
from focality.analysis.targets import Target, TargetOpener
from focality.analysis.timelines import TimelineOpener
from focality.errors import InputError
from focality.measure.cache import Cache
from focality.measure.model_facts import ModelFacts
from focality.models.hub import split_revision
from focality.models.tap_names import TAPS
from focality.probe.patch_sites import require_sites
from focality.report.page import Report
from focality.runs.folder import RunFolder
from focality.runs.history import History
from focality.runs.schedule import moment_of
from focality.stats.comparison import require_same_answers
from focality.stats.curves import Curves
from focality.stats.findings import sensitivity
from focality.tasks.problem import Problem
from focality.terminal import console


def analyze(targets: Sequence[str | Path], request: Request | None = None) -> Report | None:
    """Targets are run folders, checkpoints or folders of them, adapters and models. Only the first process gets it."""
    request, names = request or Request(), name_targets(targets)
    _require_sense(request, names)
    facts = ModelFacts(Cache(request.cache_folder))
    timelines = TimelineOpener(request, facts, several=len(names) > 1)
    if request.timeline:
        first, *_, last = names.values()
        name = f"{first} to {last}"
        stored, loaded = dict[str, History](), {name: timelines.of_list(names, name)}
        names = {name: name}
    else:
        stored, loaded = _open(names, request, facts, timelines)
    _require_between(request, {**loaded, **stored})
    if not loaded:
        return Report([Curves(run) for run in stored.values()], between=_spans(request))
    return _measure(list(names), stored, loaded, request, facts)


def _require_sense(request: Request, names: Mapping[str, str]) -> None:
    if (request.answer or request.contrast) and not request.prompt:
        raise InputError("--answer and --contrast go with --prompt. A file has them as columns.")
    if (request.budget is not None or request.tolerance is not None) and not request.prompt:
        raise InputError("--budget and --tolerance go with --prompt.")
    if request.tolerance is not None and not (request.rules and request.wants_exact_games):
        raise InputError(
            "--tolerance is for the rules, which --no-rules leaves out, as does --budget without --players."
        )
    if request.tolerance is not None and not 0 <= request.tolerance < 1:
        raise InputError("--tolerance is a share of the whole prompt's score, from 0 to below 1, such as 0.04.")
    if request.sample is not None and not (request.prompts and request.sample > 0):
        raise InputError("--sample takes a number of prompts, and goes with --prompts.")
    if request.seed is not None and request.sample is None and request.budget is None:
        raise InputError("--seed goes with --sample or --budget.")
    if request.sites and not request.patch:
        raise InputError("--sites goes with --patch.")
    require_sites(request.sites)
    if request.effects is False and (request.donors or request.max_grid is not None):
        raise InputError("--donors and --max-grid are for answer effects, which --no-effects leaves out.")
    if request.between and not request.between[0] < request.between[1]:
        raise InputError("--between takes an earlier epoch and then a later one.")
    if request.timeline and len(names) < 2:
        raise InputError("--timeline takes two or more targets. A run or a folder of checkpoints is one without it.")
    if request.points is not None and not any(is_pattern(split_revision(target)[1]) for target in names):
        raise InputError("--points goes with a pattern of revisions, such as 'EleutherAI/pythia-160m@step*'.")
    if request.points is not None and request.points < 2:
        raise InputError("--points takes at least 2.")


def _open(
    names: Mapping[str, str], request: Request, facts: ModelFacts, timelines: TimelineOpener
) -> tuple[dict[str, History], dict[str, Target]]:
    """The runs whose tables answer the request, and the targets whose weights are needed."""
    runs = {target: replace(RunFolder(target).history(), name=name) for target, name in names.items() if is_run(target)}
    stored = {target: _narrowed(run, request) for target, run in runs.items() if request.is_answered_by(run.about)}
    loaded = {}
    for target, name in names.items():
        if target in stored and not request.needs_weights:
            continue
        if target in runs and runs[target].about.is_from_train:
            loaded[target] = TargetOpener(request, facts, several=len(names) > 1).run(runs[target], RunFolder(target))
        else:
            loaded[target] = timelines.open(target, name)
    return stored, loaded


def _require_between(request: Request, targets: Mapping[str, History | Target]) -> None:
    moments = {target.name: target.moments for target in targets.values() if len(target.moments) > 1}
    if request.between and not moments:
        raise InputError("--between takes two epochs of a run or a timeline, and no target is one.")
    for epoch, (name, own) in product(request.between or (), moments.items()):
        moment_of(epoch, own, name)


def _measure(
    order: Sequence[str],
    stored: Mapping[str, History],
    loaded: Mapping[str, Target],
    request: Request,
    facts: ModelFacts,
) -> Report | None:
    everything = [stored.get(target) or loaded[target] for target in order]
    about = next((target.about for target in everything if target.about), None)  # it gives the request's defaults
    taps = [tap for tap in TAPS if all(tap in facts.taps(target.weights[0].base) for target in loaded.values())]
    method = request.method(about, taps)
    chosen = ChosenPrompts(request, about)
    prompts = chosen.studied()
    answered, probed = _untrained(chosen.measured(), [target.samples for target in everything])
    if (request.sensitivity or request.noise) and not probed:
        raise InputError("--sensitivity and --noise need prompts to probe. Raise --count.")
    for run in stored.values():
        _require_same_answers(run, answered)

    # Each call queues its jobs, and gives a function that reads their results once the work is done.
    jobs = Jobs(request, facts, chosen.format, request.effect_settings(about))
    studied = [(target, weights) for target in loaded.values() for weights in target.milestones]
    close_ups = [
        CloseUp(request, jobs.about(target, method), weights, prompt)
        for prompt in prompts
        for target, weights in studied
    ]
    studies = [each.study(jobs.queue, facts.cache) for each in close_ups if request.wants_exact_games]
    word_studies = [each.word_study(jobs.queue, facts.cache) for each in close_ups if request.budget is not None]
    methods = jobs.sensitivity_methods(list(loaded.values()), method, taps) if request.sensitivity else [method]
    only_prompts = bool(prompts) and not request.chooses_prompts  # the held-out sets can take hours
    histories = {
        key: jobs.history(target, answered, probed, methods)
        for key, target in loaded.items()
        if request.sensitivity or not (key in stored or only_prompts)
    }
    noise = [jobs.noise(target, probed, method) for target in loaded.values() if request.noise]
    patched = (prompts if only_prompts else probed or answered) if request.patch else ()
    patchings = jobs.patching(list(loaded.values()), patched)

    if not jobs.queue.work():
        return None

    checks = {"routes": jobs.queue.routes()}
    if noise:
        checks["noise"] = pd.concat([read() for read in noise])
    if request.sensitivity:
        checks["sensitivity"] = sensitivity([Curves(read(each)) for read in histories.values()] for each in methods)
    shown = [stored.get(key) or histories[key](method) for key in order if key in stored or key in histories]
    curves = [Curves(history) for history in shown]
    exact, estimated = [read() for read in studies], [read() for read in word_studies]
    return Report(curves, exact, checks, patchings(), _spans(request), estimated)


def _spans(request: Request) -> list[tuple[float, float]]:
    return [request.between] if request.between else []


def _untrained(problems: tuple[list[Problem], list[Problem]], samples: list[pd.DataFrame]) -> list[list[Problem]]:
    trained = {prompt for table in samples for prompt in table["prompt"].unique()}
    answered, probed = ([problem for problem in part if problem.text not in trained] for part in problems)
    if not answered:
        raise InputError("Every one of the prompts was trained on by a target.")
    if dropped := len(problems[0]) - len(answered):
        console.print(f"{dropped} prompts are left out, since a target was trained on them.")
    return [answered, probed]


def _narrowed(run: History, request: Request) -> History:
    """A stored run on the prompts that the request chooses."""
    if not request.chooses_prompts:
        return run
    answered, probed = ChosenPrompts(request, run.about).measured()
    _require_same_answers(run, answered)
    narrowed = run.on_prompts({problem.text for problem in answered}, {problem.text for problem in probed})
    latest = narrowed.latest()
    source = "one of its checkpoints" if run.about.is_from_train else "its trainer's checkpoints"
    if latest.accuracy.empty:
        raise InputError(f"The run {run.name} has none of these prompts. To measure them, give {source}.")
    if lacking := len(probed) - len(latest.controls):
        console.print(f"{run.name} did not probe {lacking} of these prompts. To measure them, give {source}.")
    return narrowed


def _require_same_answers(run: History, problems: Sequence[Problem]) -> None:
    asked = pd.DataFrame({"prompt": [p.text for p in problems], "answer": [p.grader.answer for p in problems]})
    require_same_answers({f"the run {run.name}": run.latest().accuracy, "the tasks that are asked for": asked})
