"""The report and the W&B figures of a run that is still training."""

from collections.abc import Sequence
from dataclasses import replace

from focality.errors import one_line
from focality.report.page import Report
from focality.report.run_figures import tracked_figures
from focality.runs.about import About
from focality.runs.folder import RunFolder
from focality.runs.schedule import Moment
from focality.runs.tables import Tables
from focality.stats.curves import Curves
from focality.stats.snapshot import Snapshot
from focality.terminal import console
from focality.training.wandb_logger import WandbLogger


class LiveReport:
    """It keeps a small snapshot of each measurement, so that no epoch reads the earlier ones again."""

    def __init__(self, folder: RunFolder, about: About) -> None:
        self._folder, self._about = folder, about
        self._snapshots: dict[Moment, Snapshot | None] = {}
        self._kept: dict[Moment, Tables] = {}  # the latest, and those between stages, for the change of each layer
        self._is_up_to_date = False

    def add(self, moment: Moment, tables: Tables) -> None:
        self._snapshots[moment] = Snapshot.of(tables, self._about)
        starts = {min(when.epoch for when in self._snapshots), *(stage.start for stage in self._about.stages)}
        self._kept = {when: kept for when, kept in self._kept.items() if when.epoch in starts}
        self._kept[moment] = tables
        self._is_up_to_date = False

    def finish(self, loggers: Sequence[object]) -> None:
        """Training may have ended inside an epoch, or have been killed as it drew its last report."""
        if not self._is_up_to_date:
            self.draw(loggers if self._kept else [])

    def draw(self, loggers: Sequence[object]) -> None:
        self._is_up_to_date = True
        try:
            stored = self._folder.history()
            history = replace(stored, read=lambda moment: self._kept.get(moment) or stored.read(moment))
            curves = Curves(history, self._snapshots)
            for logger in loggers:
                if isinstance(logger, WandbLogger):
                    logger.log_figures(tracked_figures(curves), {"epoch": curves.last_moment.epoch})
            Report([curves]).write(self._folder.report)
        except Exception as error:  # figures can be drawn again from the tables, so they are not worth a run
            console.print(f"The report was not updated (analyze.py can draw it): {one_line(error)}")
