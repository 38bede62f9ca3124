"""The paper's claims, each as one statistic with an interval and a verdict. docs/method.md defines them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from focality.games.focality import SUMMARIES
from focality.probe.method import Method
from focality.report.curves import Curves
from focality.report.statistics import estimate
from focality.runs.about import Span

HOLDS, FAILS, UNKNOWN = "holds", "does not hold", "cannot tell"
COLUMNS = ["target", "claim", "statistic", "value", "low", "high", "prompts", "verdict", "why"]
NOT_IN_THE_RECIPE = ("output_dir", "resume", "requeue", "wandb", "trainer")


class Unmeasured(Exception):
    """The targets do not allow a statistic. The message says what is missing."""


def _accuracy(curves: Curves, task: str, epoch: float) -> pd.Series:
    """Statistics are built from values for each prompt, indexed by template and prompt."""
    if task not in curves.answers:
        raise Unmeasured(f"no prompts of task {task} were answered")
    answers = curves.answers[task]
    return _by_prompt(answers.correct[:, _column(curves, epoch)], answers.prompts)


def _focality(curves: Curves, task: str, epoch: float, group: str, *bands: str) -> pd.Series:
    if task not in curves.probed:
        raise Unmeasured(f"no prompts of task {task} were probed")
    probed = curves.probed[task]
    return _by_prompt(
        probed.in_bands(*bands)[:, _column(curves, epoch), SUMMARIES.index(group)], probed.prompts
    )


def _by_prompt(values: np.ndarray, prompts: pd.DataFrame) -> pd.Series:
    return pd.Series(values, pd.MultiIndex.from_arrays([prompts["template"], prompts.index]))


def _column(curves: Curves, epoch: float) -> int:
    if epoch not in curves.epochs:
        raise Unmeasured(f"epoch {epoch} has not been measured")
    return int(curves.epochs.searchsorted(epoch))


def _stage(curves: Curves, *tasks: str) -> Span:
    """The first stage that mainly trains the last of these tasks, after stages for the ones before it."""
    stages = iter(curves.about.stages)
    for task in tasks:
        stage = next((s for s in stages if _main_task(s) == task), None)
        if stage is None:
            raise Unmeasured(f"the curriculum does not train {', then '.join(tasks)}")
    assert stage is not None
    return stage


def _main_task(stage: Span) -> str | None:
    largest = [task for task, share in stage.mix.items() if share == max(stage.mix.values())]
    return largest[0] if len(largest) == 1 else None


def _operand_operator(curves: Curves, epoch: float) -> pd.Series:
    return _focality(curves, "one", epoch, "operand_operator", "middle", "late")


def _learning(curves: Curves) -> pd.Series:
    stage = _stage(curves, "one")
    return _operand_operator(curves, stage.end) - _operand_operator(curves, stage.start)


def _operators(curves: Curves) -> pd.Series:
    return _focality(curves, "two", _stage(curves, "two").end, "operator", "middle") - 1


def _accuracy_gain(curves: Curves, stage: Span) -> pd.Series:
    return _accuracy(curves, "one", stage.end) - _accuracy(curves, "one", stage.start)


@dataclass(frozen=True)
class Claim:
    """It holds if its statistic is above 0."""

    text: str
    statistic: str
    by_prompt: Callable[[Curves], pd.Series]


CLAIMS = (
    Claim(
        "1. Solving one-operator problems goes with operand-operator focality",
        "rise of operand_operator R in middle and late layers over stage one",
        _learning,
    ),
    Claim(
        "2. Learning two-operator problems keeps operator focality high",
        "operator R minus 1 in middle layers, after stage two",
        _operators,
    ),
    Claim(
        "3. Learning two operators loses one-operator accuracy",
        "fall of one-operator accuracy over stage two",
        lambda curves: -_accuracy_gain(curves, _stage(curves, "one", "two")),
    ),
    Claim(
        "4. Brief retraining brings it back",
        "rise of one-operator accuracy over the stage after that",
        lambda curves: _accuracy_gain(curves, _stage(curves, "one", "two", "one")),
    ),
)


def verdict(low: float, high: float) -> str:
    return HOLDS if low > 0 else FAILS if high <= 0 else UNKNOWN


def _row(target: str, claim: str, statistic: str, by_prompt: Callable[[], pd.Series]) -> dict[str, Any]:
    row = {"target": target, "claim": claim, "statistic": statistic}
    try:
        values = by_prompt().dropna()
        if values.empty:
            raise Unmeasured("these layers or prompts have no value")
    except Unmeasured as missing:
        return row | {"prompts": 0, "verdict": UNKNOWN, "why": str(missing)}
    found = estimate(values.to_numpy(), values.index.get_level_values(0).to_numpy())
    outcome = verdict(float(found.low), float(found.high))
    why = (
        "one prompt gives no interval"
        if np.isnan(found.low)
        else "the interval includes 0"
        if outcome == UNKNOWN
        else ""
    )
    return (
        row | {name: part.item() for name, part in found._asdict().items()} | {"verdict": outcome, "why": why}
    )


def seed_groups(targets: Sequence[Curves]) -> dict[str, list[Curves]]:
    """The sets of runs that differ only in seed, by a name for each."""
    groups: dict[str, dict[int, Curves]] = {}
    for curves in (target for target in targets if len(target.epochs) > 1):
        about = curves.about
        recipe = {
            key: value for key, value in about.settings.items() if key not in ("seed", *NOT_IN_THE_RECIPE)
        }
        same = recipe, about.settings["trainer"]["precision"], about.revision, about.method, about.selections
        groups.setdefault(repr((*same, curves.epochs.tolist())), {}).setdefault(
            about.settings["seed"], curves
        )
    found = [list(group.values()) for group in groups.values() if len(group) > 1]
    return {f"{len(runs)} seeds of {runs[0].name}": runs for runs in found}


def findings(runs: Sequence[Curves], models: Sequence[Curves] = ()) -> pd.DataFrame:
    """Every claim for each run and each set of seeds, and the first claim across models."""
    rows = [
        _row(name, claim.text, claim.statistic, partial(_across_seeds, claim, group))
        for name, group in (seed_groups(runs) | {run.name: [run] for run in runs}).items()
        for claim in CLAIMS
    ]
    return pd.DataFrame(rows + ([_across_models(models)] if len(models) > 1 else []), columns=COLUMNS)


def sensitivity(by_method: Mapping[Method, Sequence[Curves]]) -> pd.DataFrame:
    """The statistics that depend on the method, under each one. A model also gets its own level of R."""
    tables = []
    for method, targets in by_method.items():
        runs, models = ([t for t in targets if (len(t.epochs) > 1) == is_run] for is_run in (True, False))
        found = findings(runs, models)
        levels = [
            _row(
                model.name,
                "",
                f"task {task}: operand_operator R minus 1 in middle and late layers",
                partial(_level, model, task),
            )
            for model in models
            for task in model.probed
        ]
        rows = [*found[found["claim"].isin([claim.text for claim in CLAIMS[:2]])].to_dict("records"), *levels]
        tables.append(pd.DataFrame(rows, columns=COLUMNS).assign(method=str(method)))
    table = pd.concat(tables, ignore_index=True)
    return table[table.groupby(["target", "statistic"])["value"].transform("count") > 0]


def _level(model: Curves, task: str) -> pd.Series:
    return _focality(model, task, model.epochs[0], "operand_operator", "middle", "late") - 1


def _across_seeds(claim: Claim, runs: Sequence[Curves]) -> pd.Series:
    return pd.concat([claim.by_prompt(run) for run in runs], axis=1).mean(axis=1)


def _across_models(models: Sequence[Curves]) -> dict[str, Any]:
    ranked = sorted(models, key=lambda m: m.answers["one"].correct.mean() if "one" in m.answers else 0)
    worst, best = ranked[0], ranked[-1]

    def difference() -> pd.Series:
        if _accuracy(best, "one", best.epochs[0]).mean() == _accuracy(worst, "one", worst.epochs[0]).mean():
            raise Unmeasured("the models are equally accurate")
        if best.about.method != worst.about.method:
            raise Unmeasured("the models were probed by different methods")
        return _operand_operator(best, best.epochs[0]) - _operand_operator(worst, worst.epochs[0])

    statistic = "operand_operator R in middle and late layers: most accurate model minus least accurate"
    return _row(f"{best.name} − {worst.name}", CLAIMS[0].text, statistic, difference)
