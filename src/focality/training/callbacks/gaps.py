"""The callback that measures the epochs of a resumed run whose tables are missing or damaged."""

from collections.abc import Sequence

import lightning

from focality.models.adapters import Adapter
from focality.models.team import Team
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from focality.runs.schedule import Moment
from focality.training.callbacks.probe import InteractionProbe


class GapFiller(lightning.Callback):
    def __init__(self, folder: RunFolder, probe: InteractionProbe, moments: Sequence[Moment]) -> None:
        self._folder, self._probe, self._moments = folder, probe, moments

    def on_fit_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        """Lightning calls this even if there is nothing left to train."""
        current = Adapter.of(pl_module.model)
        for moment in reversed(Team.everyone().from_first(lambda: self._moments)):  # the last may be half done
            path = self._folder.checkpoint(int(moment.epoch))
            # Only a run that began with a new adapter has no checkpoint of epoch 0.
            adapter = Checkpoint.read(path).adapter if moment.epoch or path.exists() else current.zeroed()
            adapter.load_into(pl_module.model)
            self._probe.measure(trainer, moment)
        current.load_into(pl_module.model)
