"""The callback that fills the run folder and W&B."""

import math
from typing import Any

import lightning
import pandas as pd

from focality.errors import describe
from focality.models.adapters import Adapter
from focality.report.curves import Curves
from focality.report.page import Report
from focality.report.run_figures import tracked_figures
from focality.runs.about import About
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from focality.runs.tables import Moment, Tables
from focality.tasks.sampling import select
from focality.terminal import console
from focality.training.callback import InteractionProbe
from focality.training.curriculum import Curriculum
from focality.training.keys import STAGE, accuracy_key
from focality.training.monitor import diverged
from focality.training.tracking import Tracker


class Recorder(InteractionProbe):
    """After an epoch it writes the checkpoint first, so that a kill in the probe loses no training."""

    def __init__(
        self,
        folder: RunFolder,
        about: About,
        samples: pd.DataFrame,
        curriculum: Curriculum,
        tracker: Tracker,
        **options: Any,
    ) -> None:
        answered, probed = select(about.selections, set(samples["prompt"]))
        facts = set(samples["fact"])
        super().__init__(probed, answered=answered, trained_facts=facts, **vars(about.method), **options)
        self._folder, self._about, self._samples = folder, about, samples
        self._curriculum, self._tracker = curriculum, tracker

    def moment(self, trainer: lightning.Trainer, into_epoch: float) -> Moment:
        curriculum = self._curriculum
        epoch = curriculum.done + trainer.current_epoch + into_epoch
        stage = curriculum.stages[curriculum.stage_index(math.ceil(epoch))]
        return Moment(stage.name, epoch, curriculum.steps_through(curriculum.done) + trainer.global_step)

    def on_fit_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        """Finish what a killed run left undone. This is called even if there is nothing left to train."""
        self._last = moment = self.moment(trainer, 0)
        if moment.epoch:
            self._save(trainer, moment)
        if not trainer.strategy.broadcast(self._folder.measurement(moment.step).exists()):
            self._last = None
            self.measure(trainer, moment)

    def on_train_epoch_end(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        self._save(trainer, self.moment(trainer, 1))
        super().on_train_epoch_end(trainer, pl_module)

    def _save(self, trainer: lightning.Trainer, moment: Moment) -> None:
        epoch, adapter = int(moment.epoch), Adapter.of(trainer.lightning_module.model)
        if not all(weight.isfinite().all() for weight in adapter.weights.values()):
            raise diverged(epoch)
        if not trainer.is_global_zero:
            return
        states = trainer.optimizers[0].state_dict(), trainer.precision_plugin.state_dict()
        checkpoint = Checkpoint(adapter, self._about, moment, self._samples, *states)
        if not (path := self._folder.checkpoint(epoch)).exists():
            checkpoint.write(path)
        if epoch in self._curriculum.ends and not (path := self._folder.adapter(moment.stage)).exists():
            checkpoint.write_adapter(path)

    def record(self, trainer: lightning.Trainer, moment: Moment, tables: Tables, scalars: dict[str, float]) -> None:
        """The tables go last: they mark the measurement as done, so a kill leaves nothing else behind them."""
        if moment.epoch % 1 == 0:  # drawing takes seconds, too long for every few steps
            self._draw(moment, tables)
        stage = self._curriculum.stage_index(math.ceil(moment.epoch)) + 1
        self._tracker.log(scalars | {"epoch": moment.epoch, STAGE: stage})
        tables.write(self._folder.measurement(moment.step))
        tasks = tables.accuracy["task"].unique()
        accuracy = ", ".join(f"{task} {scalars[accuracy_key(task)]:.1%}" for task in tasks)
        console.print(f"Epoch {moment.epoch:.4g} of {self._curriculum.ends[-1]} ({moment.stage}): accuracy {accuracy}")

    def _draw(self, moment: Moment, latest: Tables) -> None:
        curves = Curves(self._folder.run(latest))
        try:
            self._tracker.log({"epoch": moment.epoch}, tracked_figures(curves))
            Report([curves]).write(self._folder.report)
        except Exception as error:  # figures can be drawn again from the tables, so they are not worth a run
            console.print(f"The report was not updated (analyze.py can draw it): {describe(error)}")
