"""The paper's claims, each as a statistic with a value for every prompt. docs/method.md defines them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from focality.runs.about import StageSpan
from focality.stats.changes import FORGOTTEN, RETAINED, fates
from focality.stats.curves import Curves
from focality.stats.quantities import ACCURACY, Quantity, Unmeasured


class NotTrained(Unmeasured):
    """The claim is about a curriculum that the run does not have."""


OPERAND_OPERATOR, HIGH_ORDER = Quantity("operand_operator"), Quantity("high_order")
Statistic = Callable[[Quantity, Curves], pd.Series]


@dataclass(frozen=True)
class Claim:
    """A claim says that its statistic is above 0.

    Most claims presume that accuracy changed. That `premise` is a statistic of accuracy, and the claim is judged only
    if the premise is clearly above 0.
    """

    text: str
    statistic_text: str  # with {} for the quantity
    statistic: Statistic
    quantity: Quantity
    premise: Statistic | None = None
    without_premise: str = ""
    retained: Statistic | None = None  # for a claim about forgotten prompts, the same on the others

    def in_effects(self, text: str) -> "Claim":
        """Its counterpart in answer effects. They have no preference at 0, where focality has none at 1."""
        statistic_text = self.statistic_text.replace(" minus 1", "")
        return replace(self, text=text, statistic_text=statistic_text, quantity=self.quantity.as_effect())


def _stage(curves: Curves, *tasks: str) -> StageSpan:
    """The first stage that mainly trains the last of these tasks, after stages for the ones before it."""
    stages = iter(curves.about.stages)
    found = [next((stage for stage in stages if _main_task(stage) == task), None) for task in tasks]
    if found[-1] is None:
        raise NotTrained(f"the curriculum does not train {', then '.join(tasks)}")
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


def _high_after_two(quantity: Quantity, curves: Curves) -> pd.Series:
    return quantity(curves, "two", _stage(curves, "two").end) - quantity.is_focality


def _forgetting(quantity: Quantity, curves: Curves) -> pd.Series:
    return -_rise(quantity, curves, "one", "two")


def _fall_where(fate: str, quantity: Quantity, curves: Curves) -> pd.Series:
    fall, stage = _forgetting(quantity, curves), _stage(curves, "one", "two")
    chosen = fates(curves, "one", (stage.start, stage.end)).reindex(fall.index.get_level_values(1)) == fate
    if not chosen.any():
        raise Unmeasured(f"none of the prompts that have this measure was {fate} in {curves.name}")
    return fall[chosen.to_numpy()]


def _regaining_over_half(quantity: Quantity, curves: Curves) -> pd.Series:
    return _rise(quantity, curves, "one", "two", "one") - _forgetting(quantity, curves) / 2


def _level_on_one(quantity: Quantity, model: Curves) -> pd.Series:
    return quantity(model, "one", model.epochs[0])


_NO_FALL = "one-operator accuracy did not clearly fall"
_LEARNING = Claim(
    "1. Solving one-operator problems goes with operand-operator focality",
    "rise of {} over stage one",
    _learning_one,
    OPERAND_OPERATOR,
    premise=_learning_one,
    without_premise="one-operator accuracy did not clearly rise",
)
_LEARNING_HIGH = replace(_LEARNING, text="1b. It goes with high-order focality", quantity=HIGH_ORDER)
_TWO = Claim(
    "2. While two-operator problems are learnt, operator focality is high",
    "{} minus 1, after stage two",
    _high_after_two,
    Quantity("operator", ["middle"]),
    premise=_learning_two,
    without_premise="two-operator accuracy did not clearly rise",
)
_TWO_OPERAND = replace(_TWO, text="2b. So is operand focality", quantity=Quantity("operand", ["middle"]))
_LOSS = Claim(
    "3a. Learning two operators loses one-operator accuracy",
    "fall of {} on one-operator prompts over stage two",
    _forgetting,
    ACCURACY,
)
_FALL = Claim(
    "3b. Operand-operator focality falls with it",
    "fall of {} over stage two, on the prompts that were forgotten",
    partial(_fall_where, FORGOTTEN),
    OPERAND_OPERATOR,
    retained=partial(_fall_where, RETAINED),
    premise=_forgetting,
    without_premise=_NO_FALL,
)
_FALL_HIGH = replace(_FALL, text="3c. High-order focality falls with it", quantity=HIGH_ORDER)
_RECOVERY = Claim(
    "4. Brief retraining brings most of it back",
    "{} regained on one-operator prompts, minus half of that lost",
    _regaining_over_half,
    ACCURACY,
    premise=_forgetting,
    without_premise=_NO_FALL,
)
_COUNTERPARTS = [
    (_LEARNING, "E1. Solving one-operator problems goes with the operand-operator answer effect"),
    (_LEARNING_HIGH, "E1b. It goes with the joint effect"),
    (_TWO, "E2. While two-operator problems are learnt, the operation alone helps the answer"),
    (_TWO_OPERAND, "E2b. So do the operands alone"),
    (_LOSS, "E3a. Learning two operators lowers the probability of one-operator answers"),
    (_FALL, "E3b. The operand-operator answer effect falls with it"),
    (_FALL_HIGH, "E3c. The joint effect falls with it"),
    (_RECOVERY, "E4. Brief retraining brings most of that probability back"),
]
CLAIMS = (*(claim for claim, _ in _COUNTERPARTS), *(claim.in_effects(text) for claim, text in _COUNTERPARTS))

# The claims about learning one operator again, as contrasts between two models.
ACROSS_MODELS = tuple(
    replace(
        claim,
        statistic_text="{}: most accurate model minus least accurate",
        statistic=_level_on_one,
        premise=_level_on_one,
        without_premise="neither is clearly more accurate",
    )
    for claim in CLAIMS
    if claim.statistic is _learning_one
)


def preference(task: str, types: Sequence[str]) -> Claim:
    """For a model by itself, which has no epochs to compare. It is about the type that has the most roles."""
    joint = types[-2]  # context_free is the last
    return Claim(
        f"The model favours {joint.replace('_', '-')} interactions",
        f"task {task}: {{}} minus 1",
        lambda quantity, model: quantity(model, task, model.epochs[0]) - 1,
        Quantity(joint),
    )
