"""The callback that measures the epochs that are over and have no whole tables: epoch 0, and a resumed run's gaps."""

from functools import partial

import lightning

from focality.models.adapters import Adapter
from focality.models.loading import ModelSource
from focality.models.whole_weights import Learnt, WholeWeights, learnt_by
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from focality.runs.recovery import Recovery
from focality.runs.schedule import Moment
from focality.team import Team
from focality.training.callbacks.probe import InteractionProbe


class GapFiller(lightning.Callback):
    def __init__(self, folder: RunFolder, probe: InteractionProbe, recovery: Recovery, source: ModelSource) -> None:
        self._folder, self._probe, self._recovery, self._source = folder, probe, recovery, source

    def on_fit_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        """Lightning calls this even if there is nothing left to train."""
        team = Team.everyone()
        moments, done = team.from_first(lambda: (self._recovery.unmeasured, self._recovery.done))
        for moment in (moment for moment in moments if moment.epoch == done):  # first, as it may be half done
            self._probe.measure(trainer, moment)
        if earlier := [moment for moment in reversed(moments) if moment.epoch != done]:
            current = learnt_by(pl_module.model)
            for moment in earlier:
                team.from_first(partial(self._learnt_at, moment, current)).load_into(pl_module.model)
                self._probe.measure(trainer, moment)
            current.load_into(pl_module.model)

    def _learnt_at(self, moment: Moment, current: Learnt) -> Learnt:
        """Only a run that began with the base model as it is has no checkpoint of epoch 0."""
        path = self._folder.checkpoint(int(moment.epoch))
        if moment.epoch or path.exists():
            return Checkpoint.read(path).adapter
        return current.zeroed() if isinstance(current, Adapter) else WholeWeights.of(self._source.load())
