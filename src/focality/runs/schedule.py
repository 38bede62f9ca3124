"""Counting a curriculum's stages, epochs and steps."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from focality.errors import InputError


class Moment(NamedTuple):
    """When a model was measured. Epoch 0 is before training, and the counts run on through the stages."""

    stage: str = ""
    epoch: float = 0  # a whole number, except inside an epoch
    step: int = 0


def count_text(count: float) -> str:
    """An epoch or a step as it is shown.

    >>> count_text(143000.0), count_text(2 / 3), count_text(12345.6)
    ('143,000', '0.6667', '12,346')
    """
    return f"{count:,.0f}" if count >= 1000 else f"{count:.4g}"


def moment_name(moment: Moment, axis: str = "epoch") -> str:
    """`axis` is `About.axis`. A position in a list of targets goes by that target's name.

    >>> moment_name(Moment("", 143000, 143000), "step"), moment_name(Moment("gpt2", 1, 1), "position")
    ('step 143,000', 'gpt2')
    """
    return moment.stage if axis == "position" else f"{axis} {count_text(moment.epoch)}"


def moment_of(epoch: float, moments: Collection[Moment], name: str) -> Moment:
    """The epoch may be rounded to two decimals or more. `name` is the run's.

    >>> moment_of(0.67, [Moment(), Moment("", 2 / 3, 8)], "job").step
    8
    """
    nearest = min(moments, key=lambda moment: abs(moment.epoch - epoch))
    if epoch in (nearest.epoch, float(f"{nearest.epoch:.4g}"), round(nearest.epoch, 2), round(nearest.epoch, 3)):
        return nearest
    hints = [f"Step {moment.step} is epoch {moment.epoch:.4g}." for moment in moments if moment.step == epoch]
    hint = hints[0] if hints else f"The nearest is {nearest.epoch:.4g}."
    raise InputError(f"{name} has no measurement of epoch {epoch:g}. {hint}")


class StageSize(NamedTuple):
    name: str
    epochs: int
    samples: int
    batch_size: int

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.samples // self.batch_size)


class Schedule:
    """
    >>> schedule = Schedule([StageSize("one", 2, 50, 16), StageSize("two", 1, 70, 32)])
    >>> schedule.epoch_end(3)
    Moment(stage='two', epoch=3, step=11)
    >>> [moment.epoch for moment in schedule.moments(every_n_steps=6)]
    [0, 1, 1.5, 2, 3]
    """

    def __init__(self, stages: Sequence[StageSize]) -> None:
        self.stages = tuple(stages)
        self.stage_ends: list[Moment] = []
        self._epoch_ends = [Moment(stages[0].name)]  # epoch 0 counts to the first stage
        for stage in stages:
            for _ in range(stage.epochs):
                before = self._epoch_ends[-1]
                self._epoch_ends.append(Moment(stage.name, before.epoch + 1, before.step + stage.steps_per_epoch))
            self.stage_ends.append(self._epoch_ends[-1])

    @property
    def epochs(self) -> int:
        return len(self._epoch_ends) - 1

    def epoch_end(self, epoch: int) -> Moment:
        return self._epoch_ends[epoch]

    def stage_index(self, epoch: float) -> int:
        """The stage that gives the model of this epoch."""
        if epoch > self.epochs:
            raise InputError(f"The curriculum has {self.epochs} epoch(s), so there is no epoch {epoch}.")
        return next(i for i, end in enumerate(self.stage_ends) if epoch <= end.epoch)

    def moments(self, every_n_steps: int | None = None) -> list[Moment]:
        """When a run measures: before training, after each epoch, and every so many steps."""
        moments = [self._epoch_ends[0]]
        for end in self._epoch_ends[1:]:
            start = moments[-1]
            for step in range(start.step + 1, end.step):
                if every_n_steps and step % every_n_steps == 0:
                    share = (step - start.step) / (end.step - start.step)
                    moments.append(Moment(end.stage, start.epoch + share, step))
            moments.append(end)
        return moments
