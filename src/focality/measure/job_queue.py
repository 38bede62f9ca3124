"""Jobs for saved models, gathered so that their time can be told first and each model is loaded once."""

import gc
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from focality.cluster import cluster_environment
from focality.errors import InputError, blaming
from focality.files import free_space
from focality.measure.job import Job, Results
from focality.measure.model_facts import ModelFacts, SavedAdapter
from focality.models import hub
from focality.models.location import ModelLocation
from focality.models.route import Route, worst
from focality.runs.schedule import Moment
from focality.terminal import console, disk_size, duration, is_first_process, say

if TYPE_CHECKING:
    import torch

    from focality.measure.measurer import Measurer
    from focality.models.loading import ModelSource
    from focality.team import Team


@dataclass(frozen=True, eq=False)
class Weights:
    """A base model, and perhaps an adapter to put on it."""

    name: str
    base: ModelLocation
    adapter: SavedAdapter | None = None
    moment: Moment = field(default_factory=Moment)

    def fingerprint(self, facts: ModelFacts) -> str:
        return facts.fingerprint(self.base) + (self.adapter.fingerprint if self.adapter else "")

    @property
    def is_deleted(self) -> bool:
        """A live job deletes its older checkpoints."""
        path = self.adapter.path if self.adapter else None if self.base.revision else Path(self.base.name)
        return path is not None and not path.exists()

    def load(self, base: "ModelSource") -> Any:
        from focality.runs.checkpoint import Checkpoint

        if not self.adapter:
            return base.load()
        adapter = Checkpoint.read(self.adapter.path).adapter
        if adapter.fingerprint != self.adapter.fingerprint:
            raise InputError(f"{self.adapter.path} has changed since the analysis began. Run it again.")
        return adapter.attach(base.load())


class JobQueue:
    """Torch is imported only if some job is not in the cache."""

    def __init__(self, facts: ModelFacts, accelerator: str, devices: int = 1) -> None:
        self._facts, self._accelerator, self._devices = facts, accelerator, devices
        self._jobs: list[tuple[Weights, str, Results]] = []
        self._needed: set[Weights] = set()
        self._measurer: tuple[object, Measurer] | None = None

    def add(self, weights: Weights, job: Job, *, may_vanish: bool = False) -> Results:
        """The results are complete once `work` has returned, unless the weights may vanish, and have."""
        self._needed |= set() if may_vanish else {weights}
        fingerprint = weights.fingerprint(self._facts)
        results = job.recall(fingerprint, self._facts.cache)
        self._jobs.append((weights, fingerprint, results))
        return results

    def work(self, *, announce: bool = True) -> bool:
        """Do whatever is not in the cache. True on the process that goes on to write the report."""
        missing = [i for i, (_, _, results) in enumerate(self._jobs) if results.remaining().items]
        if not missing and self._devices == 1:  # several processes must meet, since each may have seen another cache
            return True
        from focality.models.hardware import pick_accelerator

        accelerator = pick_accelerator(self._accelerator, self._devices)
        if announce and missing and is_first_process():
            self._announce(missing, accelerator)
        device, team = self._launch(accelerator)
        for weights, jobs in self._by_weights(team.from_first(lambda: missing)).items():
            self._measure(weights, jobs, device, team)
            gc.collect()  # one model in memory at a time
        return team.rank == 0

    def _measure(self, weights: Weights, jobs: list[tuple[str, Results]], device: "torch.device", team: "Team") -> None:
        try:
            measurer, model = self._measurer_for(weights.base), weights.load(self._facts.source(weights.base))
        except InputError:
            if weights in self._needed or not weights.is_deleted:
                raise
            model = None
        if any(team.gather(model is None)):
            say(f"{weights.name} has been deleted since the analysis began, and is left out.")
            return
        model, cache = model.to(device), self._facts.cache
        for fingerprint, results in jobs:
            results.found.update(measurer.measure(model, results.job, fingerprint, cache, team, weights.name).found)

    def routes(self) -> pd.DataFrame:
        """Once the work is done, what the check of each model found."""
        routes: dict[str, Route | None] = {}
        for weights, _, results in self._jobs:
            routes[weights.name] = worst([routes.get(weights.name), results.route])
        return pd.DataFrame(
            [(name, *route) for name, route in routes.items() if route], columns=["target", *Route._fields]
        )

    def _by_weights(self, indices: list[int]) -> dict[Weights, list[tuple[str, Results]]]:
        jobs: dict[Weights, list[tuple[str, Results]]] = {}
        for weights, fingerprint, results in (self._jobs[i] for i in indices):
            jobs.setdefault(weights, []).append((fingerprint, results))
        return jobs

    def _measurer_for(self, base: ModelLocation) -> "Measurer":
        """Only the latest is kept, since its plans are large. The checkpoints of one job share it."""
        from focality.measure.measurer import Measurer

        source = self._facts.source(base)
        kind = source.parts, source.tokenizer_digest
        if self._measurer is None or self._measurer[0] != kind:
            self._measurer = kind, Measurer(source.parts, source.tokenizer)
        return self._measurer[1]

    def _launch(self, accelerator: str) -> tuple["torch.device", "Team"]:
        import torch

        from focality.team import PATIENCE, Team

        if self._devices == 1:
            return torch.device(accelerator), Team()
        from lightning.fabric import Fabric
        from lightning.fabric.strategies import DDPStrategy

        strategy, environment = DDPStrategy(timeout=PATIENCE), cluster_environment(self._devices)
        fabric = Fabric(accelerator=accelerator, strategy=strategy, devices=self._devices, plugins=environment)
        fabric.launch()
        return fabric.device, Team.everyone()

    def _announce(self, missing: list[int], accelerator: str) -> None:
        total, by_weights = 0.0, self._by_weights(missing)
        _announce_download([weights.base for weights in by_weights])
        for weights, jobs in by_weights.items():
            with blaming(weights.name, InputError):
                costs = [self._measurer_for(weights.base).cost(results.remaining()) for _, results in jobs]
            parts = self._facts.source(weights.base).parts
            seconds = sum(cost.seconds(parts, accelerator, self._devices) for cost in costs)
            nodes, effects = sum(cost.nodes for cost in costs), sum(cost.effects for cost in costs)
            share = f"; {effects / nodes:.0%} are for answer effects (see --max-grid)" if 2 * effects > nodes else ""
            console.print(f"{weights.name}: {nodes:,} nodes to run, about {duration(seconds)}{share}")
            for notice in dict.fromkeys(notice for cost in costs for notice in cost.notices()):
                console.print(f"{weights.name}: {notice}")
            total += seconds
        console.print(
            f"In all about {duration(total)} on the {accelerator.upper()}, besides loading. "
            "To shorten it, choose fewer prompts with --count, --templates or --sample, "
            "or smaller games with --players. An interrupted analysis continues where it stopped."
        )


def _announce_download(bases: list[ModelLocation]) -> None:
    size = hub.bytes_to_download((base.name, base.revision) for base in bases if base.revision and base.shape is None)
    if not size:
        return
    folder = hub.cache_folder()
    if size > (free := free_space(folder)):
        raise InputError(
            f"The weights are a download of {disk_size(size)}, and {folder} has {disk_size(free)} free. "
            "Take fewer --points or targets, or move that folder with HF_HUB_CACHE."
        )
    console.print(f"To download: {disk_size(size)} of weights, into {folder}")
