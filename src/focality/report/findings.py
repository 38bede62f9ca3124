"""The paper's claims, each as one statistic with an interval and a verdict. docs/method.md defines them.

A statistic is the mean of a Series that has a value for each prompt, indexed by template and prompt.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from focality.games.focality import SUMMARIES
from focality.report.curves import Curves, by_template
from focality.report.matching import comparable, seed_groups, with_seeds_joined
from focality.report.statistics import Estimate, estimate, estimate_change
from focality.runs.about import Span

HOLDS, FAILS, UNKNOWN = "holds", "does not hold", "cannot tell"
MATCHED = ["matched", "matched_low", "matched_high"]
COLUMNS = ["target", "claim", "statistic", "value", "low", "high", "prompts", "verdict", "why", *MATCHED, "method"]
Measure = Callable[..., pd.Series]  # accuracy or R, from a target, a task and an epoch
ByPrompt = Callable[[Measure, Curves], pd.Series]


class Unmeasured(Exception):
    """The targets do not allow a statistic. The message says what is missing."""


def _accuracy(curves: Curves, task: str, epoch: float) -> pd.Series:
    if task not in curves.answers:
        raise Unmeasured(f"no prompts of task {task} were answered")
    answers = curves.answers[task]
    return by_template(answers.correct[:, _column(curves, epoch)], answers.prompts)


def _focality(
    curves: Curves,
    task: str,
    epoch: float,
    group: str = "operand_operator",
    bands: Sequence[str] = ("middle", "late"),
    matched: bool = False,
) -> pd.Series:
    if task not in curves.probed:
        raise Unmeasured(f"no prompts of task {task} were probed")
    probed = curves.probed[task]
    values = probed.in_bands(*bands, matched=matched)[:, _column(curves, epoch), SUMMARIES.index(group)]
    return by_template(values, probed.prompts)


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


def _rise(task: str, stages: Sequence[str], measure: Measure, curves: Curves) -> pd.Series:
    stage = _stage(curves, *stages)
    return measure(curves, task, stage.end) - measure(curves, task, stage.start)


def _forgetting(measure: Measure, curves: Curves) -> pd.Series:
    return -_rise("one", ["one", "two"], measure, curves)


_learning = partial(_rise, "one", ["one"])


@dataclass(frozen=True)
class Claim:
    """It holds if its statistic is above 0. It can be judged only if its premise, a change of accuracy, is."""

    text: str
    statistic: str
    by_prompt: ByPrompt
    premise: ByPrompt | None = None
    without_premise: str = ""
    measure: Measure = _focality


CLAIMS = (
    Claim(
        "1. Solving one-operator problems goes with operand-operator focality",
        "rise of operand_operator R in middle and late layers over stage one",
        _learning,
        _learning,
        "one-operator accuracy did not clearly rise",
    ),
    Claim(
        "2. While two-operator problems are learnt, operator focality is high",
        "operator R minus 1 in middle layers, after stage two",
        lambda r, curves: r(curves, "two", _stage(curves, "two").end, "operator", ["middle"]) - 1,
        partial(_rise, "two", ["two"]),
        "two-operator accuracy did not clearly rise",
    ),
    Claim(
        "3a. Learning two operators loses one-operator accuracy",
        "fall of one-operator accuracy over stage two",
        _forgetting,
        measure=_accuracy,
    ),
    Claim(
        "3b. Operand-operator focality falls with it",
        "fall of operand_operator R in middle and late layers over stage two",
        _forgetting,
        _forgetting,
        "one-operator accuracy did not clearly fall",
    ),
    Claim(
        "4. Brief retraining brings most of it back",
        "one-operator accuracy regained, minus half of that lost",
        lambda right, curves: _rise("one", ["one", "two", "one"], right, curves) - _forgetting(right, curves) / 2,
        _forgetting,
        "one-operator accuracy did not clearly fall",
        measure=_accuracy,
    ),
)


def _mean(by_prompt: ByPrompt, measure: Measure, runs: Sequence[Curves]) -> tuple[Estimate, pd.Series]:
    """Over prompts and seeds, and for each seed."""
    table = pd.concat([by_prompt(measure, run) for run in runs], axis=1).dropna()
    if table.empty:
        raise Unmeasured("these layers or prompts have no value")
    estimator = estimate_change if measure is _accuracy else estimate
    return estimator(table.mean(axis=1).to_numpy(), table.index.get_level_values(0).to_numpy()), table.mean()


def _judge(target: str, claim: Claim, runs: Sequence[Curves]) -> dict[str, Any]:
    row = {"target": target, "claim": claim.text, "statistic": claim.statistic, "prompts": 0, "verdict": UNKNOWN}
    row["method"], doubt = str(runs[0].about.method), ""
    try:
        found, seeds = _mean(claim.by_prompt, claim.measure, runs)
        row |= {name: part.item() for name, part in found._asdict().items()}
        if claim.measure is _focality:
            matched, _ = _mean(claim.by_prompt, partial(_focality, matched=True), runs)
            row |= {name: part.item() for name, part in zip(MATCHED, matched, strict=False)}
            if not (matched.low > 0 if found.value > 0 else matched.high < 0):
                doubt = "but not clearly so once R is matched for order"
        if claim.premise and not (change := _mean(claim.premise, _accuracy, runs)[0]).low > 0:
            spread = "" if np.isnan(change.low) else f", but it could be {change.low:.2f} to {change.high:.2f}"
            return row | {"why": f"{claim.without_premise} (by {change.value:.2f}{spread})"}
    except Unmeasured as missing:
        return row | {"why": str(missing)}
    if np.isnan(found.low):
        return row | {"why": "one prompt gives no interval"}
    if found.low <= 0 <= found.high:
        return row | {"why": "the interval includes 0"}
    if seeds.min() <= 0 <= seeds.max():
        return row | {"why": "the seeds disagree"}
    return row | {"verdict": HOLDS if found.low > 0 else FAILS, "why": doubt}


def _across_models(models: Mapping[str, Sequence[Curves]]) -> dict[str, Any]:
    """Each model comes with all its seeds, so that a lucky one is not picked."""

    def accuracy(name: str) -> float:
        return sum(m.answers["one"].correct.mean() for m in models[name] if "one" in m.answers) / len(models[name])

    worst, *_, best = sorted(models, key=accuracy)

    def lead(measure: Measure, model: Curves) -> pd.Series:
        if model.about.method != models[worst][0].about.method:
            raise Unmeasured("the models were probed by different methods")
        ours, *theirs = (measure(m, "one", m.epochs[0]) for m in (model, *models[worst]))
        return ours - pd.concat(theirs, axis=1).mean(axis=1)

    statistic = "operand_operator R in middle and late layers: most accurate model minus least accurate"
    claim = Claim(CLAIMS[0].text, statistic, lead, lead, "neither is clearly more accurate")
    return _judge(f"{best} − {worst}", claim, models[best])


def findings(targets: Sequence[Curves], claims: Sequence[Claim] = CLAIMS) -> pd.DataFrame:
    """Every claim for each set of seeds and each run and, unless all targets are runs, the first across them."""
    runs = [target for target in targets if target.is_run]
    groups = seed_groups(runs) | {run.name: [run] for run in runs}
    rows = [_judge(name, claim, group) for name, group in groups.items() for claim in claims]
    if len(runs) < len(targets) and len(models := with_seeds_joined(comparable(targets))) > 1:
        rows.append(_across_models(models))
    return pd.DataFrame(rows, columns=COLUMNS)


def sensitivity(by_method: Iterable[Sequence[Curves]]) -> pd.DataFrame:
    """The findings under each method. A model, which has no epochs to compare, gets its level of R."""
    rows = []
    for targets in by_method:
        rows += findings(targets, [claim for claim in CLAIMS if claim.measure is _focality]).to_dict("records")
        rows += [_judge(t.name, _level(task), [t]) for t in targets if not t.is_run for task in t.probed]
    table = pd.DataFrame(rows, columns=list(dict.fromkeys(["method", *COLUMNS])))
    return table[table.groupby(["target", "statistic"])["value"].transform("count") > 0]


def _level(task: str) -> Claim:
    return Claim(
        "The model favours operand-operator interactions",
        f"task {task}: operand_operator R minus 1 in middle and late layers",
        lambda r, model: r(model, task, model.epochs[0]) - 1,
    )
