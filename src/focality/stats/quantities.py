"""What a claim or a difference reads from a target, with a value for every prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from focality.games.answer_effects import EFFECT_GROUPS
from focality.games.roles import ORDER_SUMMARIES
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
    is_effect: bool = False  # an answer effect, and not focality
    skips_last_layer: bool = False  # of an answer effect, since that layer mostly restates accuracy

    @property
    def is_accuracy(self) -> bool:
        return self.group is None

    @property
    def is_focality(self) -> bool:
        return not (self.is_accuracy or self.is_effect)

    @property
    def can_be_matched(self) -> bool:
        return self.is_focality and self.group not in ORDER_SUMMARIES

    def matched_for_order(self) -> "Quantity":
        return replace(self, matched=True)

    def as_effect(self) -> "Quantity":
        """A type has the group of its name, high orders the set of all factors, and accuracy the whole probability."""
        if self.group is None:
            return Quantity("total", ["late"], is_effect=True, skips_last_layer=True)
        return replace(
            self, group="joint" if self.group == "high_order" else self.group, is_effect=True, skips_last_layer=True
        )

    def __str__(self) -> str:
        layers = f"in {' and '.join(self.bands)} layers"
        if self.is_effect:
            return f"the {self.group} answer effect {layers}" + " but the last" * (
                self.skips_last_layer and "late" in self.bands
            )
        if self.group is None:
            return "accuracy"
        return f"high-order κ {layers}" if self.group == "high_order" else f"{self.group} R {layers}"

    def __call__(self, curves: Curves, task: str, epoch: float) -> pd.Series:
        """Its value for each prompt, indexed by template and prompt."""
        if self.group is None:
            if task not in curves.answers:
                raise Unmeasured(f"no prompts of task {task} were answered")
            answers = _snapshot(curves, epoch).answers[task]
            return by_template(answers["correct"], answers)
        if self.is_effect:
            if task not in curves.effects:
                raise Unmeasured(f"task {task} has no answer effects")
            effects = _snapshot(curves, epoch).effects[task]
            sums = effects.inner_bands if self.skips_last_layer else effects.bands
            return by_template(sums.mean_of(self.bands)[:, EFFECT_GROUPS.index(self.group)], effects.prompts)
        if task not in curves.probed:
            raise Unmeasured(f"no prompts of task {task} were probed")
        probed = _snapshot(curves, epoch).probed[task]
        if self.group not in probed.summaries:
            raise Unmeasured(f"the prompts of task {task} have roles of their own, and no type {self.group}")
        sums = probed.matched_bands if self.matched else probed.bands
        return by_template(sums.mean_of(self.bands)[:, probed.summaries.index(self.group)], probed.prompts)

    def can_compare(self, first: Curves, second: Curves, task: str) -> bool:
        """For targets that are on the same prompts."""
        if self.is_effect:
            return have_the_same_grids(first, second, task)
        return self.is_accuracy or first.about.method == second.about.method


ACCURACY = Quantity()


def have_the_same_grids(first: Curves, second: Curves, task: str) -> bool:
    """Other ranges, donors or candidates make another game."""
    if task not in first.effects or task not in second.effects:
        return False
    ours, theirs = (target.answers[task]["grid"].astype(object).dropna() for target in (first, second))
    shared = ours.index.intersection(theirs.index)
    return bool((ours[shared] == theirs[shared]).all())


def _snapshot(curves: Curves, epoch: float) -> Snapshot:
    for moment, snapshot in curves.measured.items():
        if moment.epoch == epoch:
            return snapshot
    raise Unmeasured(f"epoch {epoch} has not been measured")
