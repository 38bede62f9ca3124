"""The callback that keeps a run's report and its W&B figures up to date."""

import lightning

from focality.runs.about import About
from focality.runs.folder import RunFolder
from focality.runs.schedule import Moment
from focality.runs.tables import Tables
from focality.training.live_report import LiveReport


class ReportWriter(lightning.Callback):
    def __init__(self, folder: RunFolder, about: About) -> None:
        self.report = LiveReport(folder, about)

    def on_measurement(self, trainer: lightning.Trainer, moment: Moment, tables: Tables) -> None:
        if trainer.is_global_zero:
            self.report.add(moment, tables)
            if moment.epoch % 1 == 0:  # drawing takes seconds, too long for every few steps
                self.report.draw(trainer.loggers)

    def on_fit_end(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        if trainer.is_global_zero:
            self.report.finish(trainer.loggers)
