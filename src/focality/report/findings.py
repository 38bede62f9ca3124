"""The paper's claims, each as one statistic with an interval and a verdict. docs/method.md defines them.

A statistic is the mean of a Series that has a value for each prompt, indexed by template and prompt.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from focality.games.focality import SUMMARIES
from focality.probe.method import Method
from focality.report.curves import Curves
from focality.report.statistics import Estimate, estimate
from focality.runs.about import Span

HOLDS, FAILS, UNKNOWN = "holds", "does not hold", "cannot tell"
COLUMNS = ["target", "claim", "statistic", "value", "low", "high", "prompts", "verdict", "why"]


class Unmeasured(Exception):
    """The targets do not allow a statistic. The message says what is missing."""


def _accuracy(curves: Curves, task: str, epoch: float) -> pd.Series:
    if task not in curves.answers:
        raise Unmeasured(f"no prompts of task {task} were answered")
    answers = curves.answers[task]
    return _by_prompt(answers.correct[:, _column(curves, epoch)], answers.prompts)


def _focality(
    curves: Curves, task: str, epoch: float, group: str = "operand_operator", bands: Sequence[str] = ("middle", "late")
) -> pd.Series:
    if task not in curves.probed:
        raise Unmeasured(f"no prompts of task {task} were probed")
    probed = curves.probed[task]
    return _by_prompt(probed.in_bands(*bands)[:, _column(curves, epoch), SUMMARIES.index(group)], probed.prompts)


def _by_prompt(values: np.ndarray, prompts: pd.DataFrame) -> pd.Series:
    return pd.Series(values, pd.MultiIndex.from_arrays([prompts["template"], prompts.index]))


def _column(curves: Curves, epoch: float) -> int:
    if epoch not in curves.epochs:
        raise Unmeasured(f"epoch {epoch} has not been measured")
    return int(curves.epochs.searchsorted(epoch))


def _stage(curves: Curves, *tasks: str) -> Span:
    """The first stage that mainly trains the last of these tasks, after stages for the ones before it."""
    stages = iter(curves.about.stages)
    found = [next((stage for stage in stages if _main_task(stage) == task), None) for task in tasks]
    if found[-1] is None:
        raise Unmeasured(f"the curriculum does not train {', then '.join(tasks)}")
    return found[-1]


def _main_task(stage: Span) -> str | None:
    largest = [task for task, share in stage.mix.items() if share == max(stage.mix.values())]
    return largest[0] if len(largest) == 1 else None


def _rise(measure: Callable[..., pd.Series], task: str, stages: Sequence[str], curves: Curves) -> pd.Series:
    stage = _stage(curves, *stages)
    return measure(curves, task, stage.end) - measure(curves, task, stage.start)


def _forgetting(curves: Curves) -> pd.Series:
    return -_rise(_accuracy, "one", ["one", "two"], curves)


@dataclass(frozen=True)
class Claim:
    """It holds if its statistic is above 0. It can be judged only if its premise, a change of accuracy, is."""

    text: str
    statistic: str
    by_prompt: Callable[[Curves], pd.Series]
    premise: Callable[[Curves], pd.Series] | None = None
    without_premise: str = ""
    depends_on_method: bool = True


CLAIMS = (
    Claim(
        "1. Solving one-operator problems goes with operand-operator focality",
        "rise of operand_operator R in middle and late layers over stage one",
        partial(_rise, _focality, "one", ["one"]),
        partial(_rise, _accuracy, "one", ["one"]),
        "one-operator accuracy did not clearly rise",
    ),
    Claim(
        "2. While two-operator problems are learnt, operator focality is high",
        "operator R minus 1 in middle layers, after stage two",
        lambda curves: _focality(curves, "two", _stage(curves, "two").end, "operator", ["middle"]) - 1,
        partial(_rise, _accuracy, "two", ["two"]),
        "two-operator accuracy did not clearly rise",
    ),
    Claim(
        "3a. Learning two operators loses one-operator accuracy",
        "fall of one-operator accuracy over stage two",
        _forgetting,
        depends_on_method=False,
    ),
    Claim(
        "3b. Operand-operator focality falls with it",
        "fall of operand_operator R in middle and late layers over stage two",
        lambda curves: -_rise(_focality, "one", ["one", "two"], curves),
        _forgetting,
        "one-operator accuracy did not clearly fall",
    ),
    Claim(
        "4. Brief retraining brings most of it back",
        "one-operator accuracy regained, minus half of that lost",
        lambda curves: _rise(_accuracy, "one", ["one", "two", "one"], curves) - _forgetting(curves) / 2,
        _forgetting,
        "one-operator accuracy did not clearly fall",
        depends_on_method=False,
    ),
)


def _mean(by_prompt: Callable[[Curves], pd.Series], runs: Sequence[Curves]) -> tuple[Estimate, pd.Series]:
    """Over prompts and seeds, and for each seed."""
    table = pd.concat([by_prompt(run) for run in runs], axis=1).dropna()
    if table.empty:
        raise Unmeasured("these layers or prompts have no value")
    return estimate(table.mean(axis=1).to_numpy(), table.index.get_level_values(0).to_numpy()), table.mean()


def _judge(target: str, claim: Claim, runs: Sequence[Curves]) -> dict[str, Any]:
    row = {"target": target, "claim": claim.text, "statistic": claim.statistic, "prompts": 0, "verdict": UNKNOWN}
    try:
        found, seeds = _mean(claim.by_prompt, runs)
        row |= {name: part.item() for name, part in found._asdict().items()}
        if claim.premise and not _mean(claim.premise, runs)[0].low > 0:
            return row | {"why": claim.without_premise}
    except Unmeasured as missing:
        return row | {"why": str(missing)}
    if np.isnan(found.low):
        return row | {"why": "one prompt gives no interval"}
    if found.low <= 0 <= found.high:
        return row | {"why": "the interval includes 0"}
    if seeds.min() <= 0 <= seeds.max():
        return row | {"why": "the seeds disagree"}
    return row | {"verdict": HOLDS if found.low > 0 else FAILS, "why": ""}


def _across_models(models: Sequence[Curves]) -> dict[str, Any]:
    ranked = sorted(models, key=lambda model: model.answers["one"].correct.mean() if "one" in model.answers else 0)
    worst, best = ranked[0], ranked[-1]

    def lead(measure: Callable[..., pd.Series], model: Curves) -> pd.Series:
        if model.about.method != worst.about.method:
            raise Unmeasured("the models were probed by different methods")
        return measure(model, "one", model.epochs[0]) - measure(worst, "one", worst.epochs[0])

    statistic = "operand_operator R in middle and late layers: most accurate model minus least accurate"
    tie = "neither is clearly more accurate"
    claim = Claim(CLAIMS[0].text, statistic, partial(lead, _focality), partial(lead, _accuracy), tie)
    return _judge(f"{best.name} − {worst.name}", claim, [best])


def seed_groups(targets: Sequence[Curves]) -> dict[str, list[Curves]]:
    """The sets of runs, or of their checkpoints, that differ only in seed, by a name for each."""
    groups: dict[str, dict[int, Curves]] = {}
    for run in (target for target in targets if "seed" in target.about.settings):
        groups.setdefault(repr((run.about.recipe, run.epochs.tolist())), {}).setdefault(run.about.settings["seed"], run)
    found = [list(group.values()) for group in groups.values() if len(group) > 1]
    return {f"{len(runs)} seeds of {runs[0].name}": runs for runs in found}


def findings(runs: Sequence[Curves], models: Sequence[Curves] = (), claims: Sequence[Claim] = CLAIMS) -> pd.DataFrame:
    """Every claim for each set of seeds and each run, and the first claim across models."""
    groups = seed_groups(runs) | {run.name: [run] for run in runs}
    rows = [_judge(name, claim, group) for name, group in groups.items() for claim in claims]
    return pd.DataFrame(rows + ([_across_models(models)] if len(models) > 1 else []), columns=COLUMNS)


def sensitivity(by_method: Mapping[Method, Sequence[Curves]]) -> pd.DataFrame:
    """The findings under each method. A model, which has no epochs to compare, gets its level of R."""
    rows = []
    for method, targets in by_method.items():
        runs, models = [t for t in targets if t.is_run], [t for t in targets if not t.is_run]
        found = findings(runs, models, [claim for claim in CLAIMS if claim.depends_on_method]).to_dict("records")
        found += [_judge(model.name, _level(task), [model]) for model in models for task in model.probed]
        rows += [row | {"method": str(method)} for row in found]
    table = pd.DataFrame(rows, columns=["method", *COLUMNS])
    return table[table.groupby(["target", "statistic"])["value"].transform("count") > 0]


def _level(task: str) -> Claim:
    return Claim(
        "The model favours operand-operator interactions",
        f"task {task}: operand_operator R minus 1 in middle and late layers",
        lambda model: _focality(model, task, model.epochs[0]) - 1,
    )
