"""Whether a base model and a starting adapter are still the ones that a run was trained from."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from focality.errors import InputError
from focality.measure.job_queue import JobQueue, Weights
from focality.measure.model_facts import ModelFacts, SavedAdapter
from focality.measure.spot_check import SpotCheck
from focality.models.location import ModelLocation
from focality.runs.about import About, NewerFormat
from focality.runs.folder import RunFolder
from focality.runs.tables import Tables


@dataclass(frozen=True)
class Provenance:
    """A run records checksums of both. One from the first release has none, and is checked by its numbers."""

    facts: ModelFacts
    accelerator: str
    option: str  # how the user of this command names another base model or tokenizer

    def require_base(self, about: About, base: ModelLocation, folder: RunFolder | None) -> None:
        """`folder` is the run's own, if it is at hand."""
        if base.revision and about.revision == base.revision and not (about.tokenizer or base.tokenizer):
            return  # a commit is a checksum
        if about.model_files is not None:
            self._require_same_files(about, about.model_files, base)
        elif folder and (evidence := next(self._measured_weights(folder, about), None)):
            adapter, tables = evidence
            if not self._gives(tables, about, base, adapter):
                raise InputError(
                    f"{base.name} does not give the numbers that the run {folder.path} stored, so it is not its base "
                    f"model. Name a copy of the original with {self.option}."
                )

    def start(self, about: About, base: ModelLocation, folder: RunFolder) -> SavedAdapter | None:
        """The run's own copy of its first weights, or else what `lora.start_from` named if that is unchanged."""
        if about.keeps_its_start and (own := self.saved_at(folder, about, 0)):
            return own
        if not about.start_from:
            return None
        original = self.facts.adapter(Path(about.start_from))
        if about.start_adapter:
            unchanged = original.fingerprint == about.start_adapter
        elif tables := folder.tables(about, 0):
            unchanged = self._gives(tables, about, base, original)
        else:
            unchanged = not folder.checkpoint_epochs()  # then nothing rests on it yet
        if not unchanged:
            raise InputError(
                f"{about.start_from} is no longer the adapter that the run started from, or cannot be shown to be, "
                f"and the run has no whole copy of it in {folder.checkpoint(0)}."
            )
        return original

    def saved_at(self, folder: RunFolder, about: About, epoch: int) -> SavedAdapter | None:
        """The adapter of an epoch, from its checkpoint or its stage's folder. None if neither is whole."""
        exported = [folder.adapter(stage.name) for stage in about.stages if stage.end == epoch]
        for path in folder.checkpoint(epoch), *exported:
            try:
                saved = self.facts.adapter(path)
            except NewerFormat:
                raise
            except InputError:
                continue
            about.require_own(saved.about, saved.moment.epoch, epoch, path)
            return saved
        return None

    def _require_same_files(self, about: About, recorded: dict[str, str], base: ModelLocation) -> None:
        if base.revision:
            self.facts.source(base).load()  # only to download its files
        found = self.facts.files(base)
        if changed := [name for name in recorded | found if found.get(name) != recorded.get(name)]:
            raise InputError(
                f"The adapter was trained on {about.model} as it was then, and {base.name} differs from that in "
                f"{', '.join(changed)}. Name a copy of the original files with {self.option}."
            )

    def _measured_weights(self, folder: RunFolder, about: About) -> Iterator[tuple[SavedAdapter | None, Tables]]:
        """Each epoch whose tables and adapter are both there. Before training, a new adapter is as good as none."""
        for step in folder.measured_steps():
            if not (tables := folder.tables(about, step)) or (epoch := tables.accuracy["epoch"].iloc[0]) % 1:
                continue
            if step == 0 and not about.keeps_its_start:
                yield None, tables
            elif saved := self.saved_at(folder, about, int(epoch)):
                yield saved, tables

    def _gives(self, tables: Tables, about: About, base: ModelLocation, adapter: SavedAdapter | None) -> bool:
        check, queue = SpotCheck(about, tables), JobQueue(self.facts, self.accelerator)
        results = queue.add(Weights("Checking the base model", base, adapter), check.job)
        queue.work(announce=False)
        return check.agrees_with(results)


def run_around(saved: SavedAdapter) -> RunFolder | None:
    """The run folder of a checkpoint or a stage's adapter that is still in it."""
    folder = RunFolder(saved.path.resolve().parent.parent)
    return folder if saved.about and folder.exists() and folder.about().wandb_id == saved.about.wandb_id else None
