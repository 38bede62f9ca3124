"""A figure. One definition serves the page, a paper, W&B and notebooks."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from focality.report.chart import Chart
from focality.report.drawing import Drawing, View
from focality.report.figure_files import COLUMN, save_figure
from focality.report.grid import plotly_spec, with_slider

if TYPE_CHECKING:
    from plotly.graph_objects import Figure as PlotlyFigure


@dataclass(frozen=True, repr=False)
class Figure:
    name: str
    title: str
    caption: str  # how to read it
    chart: Chart
    data: pd.DataFrame
    subject: str = ""  # the targets that it shows
    method: str = ""

    @property
    def drawing(self) -> Drawing:
        return Drawing(self.name, self.title, self.subject, self.chart, self.method)

    def plotly(
        self, *, task: str | None = None, epoch: float | None = None, layer: int | None = None
    ) -> "PlotlyFigure":
        """With its title and legend, and no widgets."""
        from plotly.graph_objects import Figure

        return Figure(self.spec(View(task, epoch, layer)))

    def spec(self, view: View | None = None) -> dict[str, Any]:
        """The same as plain dicts, which is many times faster."""
        view = view or View()
        view.require_in([self.drawing])
        return plotly_spec(view.of(self.drawing))

    def save(
        self,
        path: str | Path,
        *,
        width: float = COLUMN,
        task: str | None = None,
        epoch: float | None = None,
        layer: int | None = None,
        overwrite: bool = False,
    ) -> None:
        """As a vector PDF or SVG, by the path's ending. `width` is in inches."""
        save_figure(self.drawing, Path(path), width, View(task, epoch, layer), overwrite)

    def _ipython_display_(self) -> None:
        import plotly.io

        plotly.io.show(with_slider(self.drawing), validate=False)
