"""Jobs for saved models, gathered so that their time can be told first and each model is loaded once."""

import gc
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from focality.cluster import cluster_environment
from focality.errors import InputError, blaming
from focality.measure.job import Job, Results
from focality.measure.model_facts import ModelFacts, SavedAdapter
from focality.models.location import ModelLocation
from focality.models.route import Route, worst
from focality.runs.schedule import Moment
from focality.terminal import console, duration, is_first_process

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
        self._measurer: tuple[ModelLocation, Measurer] | None = None

    def add(self, weights: Weights, job: Job) -> Results:
        """The results are complete once `work` has returned."""
        fingerprint = self._facts.fingerprint(weights.base) + (weights.adapter.fingerprint if weights.adapter else "")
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
            model = weights.load(self._facts.source(weights.base)).to(device)
            for fingerprint, results in jobs:
                measurer, cache = self._measurer_for(weights.base), self._facts.cache
                results.found.update(measurer.measure(model, results.job, fingerprint, cache, team, weights.name).found)
            del model
            gc.collect()  # one model in memory at a time
        return team.rank == 0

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
        """Only the latest is kept, since its plans are large."""
        from focality.measure.measurer import Measurer

        if self._measurer is None or self._measurer[0] != base:
            source = self._facts.source(base)
            self._measurer = base, Measurer(source.parts, source.tokenizer)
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
        total = 0.0
        for weights, jobs in self._by_weights(missing).items():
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
            "To shorten it, choose fewer or shorter prompts with --count and --templates. "
            "An interrupted analysis continues where it stopped."
        )
