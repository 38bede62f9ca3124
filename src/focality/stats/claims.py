"""The paper's claims, each as a statistic with a value for every prompt. docs/method.md defines them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from focality.runs.about import StageSpan
from focality.stats.curves import Curves, by_template
from focality.stats.snapshot import Snapshot


class Unmeasured(Exception):
    """The targets do not allow a statistic. The message says what is missing."""


@dataclass(frozen=True)
class Quantity:
    """What is read from a target: accuracy if there is no `group`, or else that group's mean over some layers."""

    group: str | None = None
    bands: Sequence[str] = ("middle", "late")
    matched: bool = False  # for order

    @property
    def is_accuracy(self) -> bool:
        return self.group is None

    def matched_for_order(self) -> "Quantity":
        return replace(self, matched=True)

    def __call__(self, curves: Curves, task: str, epoch: float) -> pd.Series:
        """Its value for each prompt, indexed by template and prompt."""
        if self.group is None:
            if task not in curves.answers:
                raise Unmeasured(f"no prompts of task {task} were answered")
            answers = _snapshot(curves, epoch).answers[task]
            return by_template(answers["correct"], answers)
        if task not in curves.probed:
            raise Unmeasured(f"no prompts of task {task} were probed")
        probed = _snapshot(curves, epoch).probed[task]
        if self.group not in probed.summaries:
            raise Unmeasured(f"the prompts of task {task} have roles of their own, and no type {self.group}")
        sums = probed.matched_bands if self.matched else probed.bands
        return by_template(sums.mean_of(self.bands)[:, probed.summaries.index(self.group)], probed.prompts)


ACCURACY, OPERAND_OPERATOR = Quantity(), Quantity("operand_operator")
Statistic = Callable[[Quantity, Curves], pd.Series]


@dataclass(frozen=True)
class Claim:
    """A claim holds if its statistic is above 0.

    Most claims presume that accuracy changed. That `premise` is a statistic of accuracy, and the claim is judged only
    if the premise is clearly above 0.
    """

    text: str
    statistic_text: str
    statistic: Statistic
    quantity: Quantity
    premise: Statistic | None = None
    without_premise: str = ""


def _snapshot(curves: Curves, epoch: float) -> Snapshot:
    for moment, snapshot in curves.measured.items():
        if moment.epoch == epoch:
            return snapshot
    raise Unmeasured(f"epoch {epoch} has not been measured")


def _stage(curves: Curves, *tasks: str) -> StageSpan:
    """The first stage that mainly trains the last of these tasks, after stages for the ones before it."""
    stages = iter(curves.about.stages)
    found = [next((stage for stage in stages if _main_task(stage) == task), None) for task in tasks]
    if found[-1] is None:
        raise Unmeasured(f"the curriculum does not train {', then '.join(tasks)}")
    return found[-1]


def _main_task(stage: StageSpan) -> str | None:
    largest = [task for task, share in stage.mix.items() if share == max(stage.mix.values())]
    return largest[0] if len(largest) == 1 else None


def _rise(quantity: Quantity, curves: Curves, *tasks: str) -> pd.Series:
    """On the prompts of the first of these tasks, over the stage of the last."""
    stage = _stage(curves, *tasks)
    return quantity(curves, tasks[0], stage.end) - quantity(curves, tasks[0], stage.start)


def _learning_one(quantity: Quantity, curves: Curves) -> pd.Series:
    return _rise(quantity, curves, "one")


def _learning_two(quantity: Quantity, curves: Curves) -> pd.Series:
    return _rise(quantity, curves, "two")


def _above_one_after_two(quantity: Quantity, curves: Curves) -> pd.Series:
    return quantity(curves, "two", _stage(curves, "two").end) - 1


def _forgetting(quantity: Quantity, curves: Curves) -> pd.Series:
    return -_rise(quantity, curves, "one", "two")


def _regaining_over_half(quantity: Quantity, curves: Curves) -> pd.Series:
    return _rise(quantity, curves, "one", "two", "one") - _forgetting(quantity, curves) / 2


CLAIMS = (
    Claim(
        "1. Solving one-operator problems goes with operand-operator focality",
        "rise of operand_operator R in middle and late layers over stage one",
        _learning_one,
        OPERAND_OPERATOR,
        premise=_learning_one,
        without_premise="one-operator accuracy did not clearly rise",
    ),
    Claim(
        "2. While two-operator problems are learnt, operator focality is high",
        "operator R minus 1 in middle layers, after stage two",
        _above_one_after_two,
        Quantity("operator", ["middle"]),
        premise=_learning_two,
        without_premise="two-operator accuracy did not clearly rise",
    ),
    Claim(
        "3a. Learning two operators loses one-operator accuracy",
        "fall of one-operator accuracy over stage two",
        _forgetting,
        ACCURACY,
    ),
    Claim(
        "3b. Operand-operator focality falls with it",
        "fall of operand_operator R in middle and late layers over stage two",
        _forgetting,
        OPERAND_OPERATOR,
        premise=_forgetting,
        without_premise="one-operator accuracy did not clearly fall",
    ),
    Claim(
        "4. Brief retraining brings most of it back",
        "one-operator accuracy regained, minus half of that lost",
        _regaining_over_half,
        ACCURACY,
        premise=_forgetting,
        without_premise="one-operator accuracy did not clearly fall",
    ),
)


def _level_on_one(quantity: Quantity, model: Curves) -> pd.Series:
    return quantity(model, "one", model.epochs[0])


# Claim 1 again, as a contrast between two models.
ACROSS_MODELS = Claim(
    CLAIMS[0].text,
    "operand_operator R in middle and late layers: most accurate model minus least accurate",
    _level_on_one,
    OPERAND_OPERATOR,
    premise=_level_on_one,
    without_premise="neither is clearly more accurate",
)


def preference(task: str, types: Sequence[str]) -> Claim:
    """For a model by itself, which has no epochs to compare. It is about the type that has the most roles."""
    joint = types[-2]  # context_free is the last
    return Claim(
        f"The model favours {joint.replace('_', '-')} interactions",
        f"task {task}: {joint} R minus 1 in middle and late layers",
        lambda quantity, model: quantity(model, task, model.epochs[0]) - 1,
        Quantity(joint),
    )
