"""A figure without its table, and the choice of task, epoch and layer at which it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from focality.errors import InputError, require_choice
from focality.report.chart import Chart, Choice
from focality.runs.schedule import count_text


@dataclass(frozen=True)
class Drawing:
    """The page holds these, so a figure can be written for a paper from the page alone."""

    name: str
    title: str
    subject: str
    chart: Chart
    method: str = ""

    @property
    def stop(self) -> int:
        return self.chart.choice.start if self.chart.choice else 0

    @property
    def subtitle(self) -> str:
        chosen = self.chart.choice.labels[self.stop] if self.chart.choice else ""
        return "; ".join(filter(None, [self.subject, self.method, chosen]))

    def at(self, stop: int) -> "Drawing":
        choice = self.chart.choice and replace(self.chart.choice, start=stop)
        return replace(self, chart=replace(self.chart, choice=choice))


@dataclass(frozen=True)
class View:
    """What the page's controls choose. `epoch` is a step or a position where a timeline counts those."""

    task: str | None = None
    epoch: float | None = None
    layer: int | None = None

    def of(self, drawing: Drawing) -> Drawing:
        """It has no plots if they are all of other tasks."""
        chart = drawing.chart
        if chart.choice:
            drawing = drawing.at(chart.choice.stop_at(self._value_for(chart.choice)))
        plots = [plot for plot in chart.plots if None in (self.task, plot.task) or plot.task == self.task]
        return replace(drawing, chart=replace(drawing.chart, plots=plots))

    def require_in(self, drawings: Sequence[Drawing]) -> None:
        """A figure for a paper must not show another epoch or layer than the one that was asked for."""
        if self.task is not None:
            tasks = {plot.task: None for drawing in drawings for plot in drawing.chart.plots if plot.task}
            if not tasks:
                raise InputError("None of these figures has a choice of task.")
            require_choice("task", self.task, tasks)
        choices = [drawing.chart.choice for drawing in drawings if drawing.chart.choice]
        if self.layer is not None and not any(choice.follows == "layer" for choice in choices):
            raise InputError("None of these figures has a choice of layer.")
        if self.epoch is not None and all(choice.follows == "layer" for choice in choices):
            raise InputError("None of these figures has a choice of epoch.")
        for choice in choices:
            if (value := self._value_for(choice)) is not None:
                _require_stop(choice, value)

    def _value_for(self, choice: Choice) -> float | None:
        """An epoch may be rounded as it is shown, unless it only has to fall within a span."""
        if choice.follows == "layer":
            return self.layer
        if self.epoch is None or self.epoch in choice.values or choice.end is not None:
            return self.epoch
        return next((value for value in choice.values if count_text(value) == count_text(self.epoch)), self.epoch)


def _require_stop(choice: Choice, value: float) -> None:
    missing = f"There is no figure of {choice.follows} {count_text(value)}."
    if choice.end is None and value not in choice.values:
        stops = ", ".join(count_text(stop).replace(",", "") for stop in choice.values)
        raise InputError(f"{missing} Choose from: {stops}.")
    if choice.end is not None and not int(choice.follows == "layer") <= value <= choice.end:
        raise InputError(f"{missing} The last is {count_text(choice.end)}.")
