"""The callback that measures the epochs that are over and have no whole tables: epoch 0, and a resumed run's gaps."""

from collections.abc import Sequence
from functools import partial

import lightning

from focality.models.adapters import Adapter
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from focality.runs.schedule import Moment
from focality.team import Team
from focality.training.callbacks.probe import InteractionProbe


class GapFiller(lightning.Callback):
    def __init__(self, folder: RunFolder, probe: InteractionProbe, moments: Sequence[Moment]) -> None:
        self._folder, self._probe, self._moments = folder, probe, moments

    def on_fit_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        """Lightning calls this even if there is nothing left to train."""
        team, current = Team.everyone(), Adapter.of(pl_module.model)
        for moment in reversed(team.from_first(lambda: self._moments)):  # the latest first, as it may be half done
            team.from_first(partial(self._adapter_at, moment, current)).load_into(pl_module.model)
            self._probe.measure(trainer, moment)
        current.load_into(pl_module.model)

    def _adapter_at(self, moment: Moment, current: Adapter) -> Adapter:
        """Only a run that began with a new adapter has no checkpoint of epoch 0."""
        path = self._folder.checkpoint(int(moment.epoch))
        return Checkpoint.read(path).adapter if moment.epoch or path.exists() else current.zeroed()
