"""Gathering an analysis's jobs, so that it can say how long they will take and load each model once."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import pandas as pd
import torch

from focality.analysis.cache import Cache
from focality.analysis.jobs import Answering, Job, Probing, Studying
from focality.analysis.request import Request, other_methods
from focality.analysis.subjects import Subject, Weights
from focality.errors import InputError
from focality.games.focality import TYPES
from focality.models.hardware import forward_seconds, pick_accelerator
from focality.models.team import PATIENCE, Team
from focality.probe.method import EMBEDDING_MASKS, Method
from focality.report.prompt_figures import PromptStudy
from focality.runs.describing import describe_model
from focality.runs.folder import Run
from focality.runs.tables import Tables, accuracy_table
from focality.tasks.task import Problem
from focality.tasks.words import Prompt
from focality.terminal import console, duration, is_first_process

J = TypeVar("J", bound=Job)


class Measurer:
    """`runs`, `study` and `noise` add jobs, and give a function that reads the result after `work`."""

    def __init__(self, request: Request) -> None:
        self._request, self._cache = request, Cache(request.cache)
        self._accelerator = pick_accelerator(request.accelerator, request.devices)
        self._jobs: dict[object, Job] = {}

    def _add(self, job: J) -> J:
        self._jobs.setdefault(job.paths, job)
        return job

    def runs(
        self, subject: Subject, answered: Sequence[Problem], probed: Sequence[Problem], methods: Sequence[Method]
    ) -> Callable[[Method], Run]:
        fields: dict[str, Any] = {"untuned": not any(weights.adapter for weights in subject.weights)}
        if subject.about:
            fields |= {name: getattr(subject.about, name) for name in ("selections", "stages", "settings")}
        abouts = {method: describe_model(subject.weights[0].source, method, **fields) for method in methods}
        answering, probing = {}, {}
        for weights in subject.weights:
            answering[weights] = self._add(Answering(self._cache, weights, [problem.text for problem in answered]))
            for mask in dict.fromkeys(method.mask for method in methods):
                shared = [method for method in methods if method.mask == mask]
                probing[weights, mask] = self._add(
                    Probing(self._cache, weights, probed, shared, self._request.arithmetic)
                )

        def read(method: Method) -> Run:
            parts = []
            for weights in subject.weights:
                accuracy = accuracy_table(answered, answering[weights].read(), set(subject.samples["fact"]))
                parts.append(replace(probing[weights, method.mask].read(method), accuracy=accuracy).at(weights.moment))
            return Run(**vars(Tables.concat(parts)), samples=subject.samples, about=abouts[method], name=subject.name)

        return read

    def study(self, subject: Subject, prompt: Prompt, method: Method) -> Callable[[], PromptStudy]:
        weights = subject.weights[-1]
        layers = describe_model(weights.source, method).layers
        if (layer := self._request.layer or layers) > layers:
            raise InputError(f"There is no layer {layer}: under {method.score}, {subject.name} has {layers}.")
        answering = self._add(Answering(self._cache, weights, [prompt.text]))
        studying = self._add(Studying(self._cache, weights, prompt, method, self._request.arithmetic))
        return lambda: studying.read(answering.read()[0], layer)

    def noise(self, subject: Subject, probed: Sequence[Problem], method: Method) -> Callable[[], pd.DataFrame]:
        """Noise grows with the number of words, so one prompt of each length is run in float64 as well."""
        weights, sample = subject.weights[-1], {len(p.prompt.words): p for p in reversed(probed)}
        ours, exact = (
            self._add(Probing(self._cache, weights, list(sample.values()), [method], arithmetic))
            for arithmetic in (self._request.arithmetic, "float64")
        )
        first = 1 + describe_model(weights.source, method).first_layer_is_blind

        def read() -> pd.DataFrame:
            table = ours.read(method).focality
            table["error"] = (table["value"] - exact.read(method).focality["value"]).abs()
            rows = []
            for words, problem in sorted(sample.items()):
                errors = table[(table["prompt"] == problem.text) & (table["layer"] >= first)].set_index("group")[
                    "error"
                ]
                is_type = errors.index.isin(TYPES)
                rows.append((subject.name, words, errors[is_type].max(), errors[~is_type].max()))
            return pd.DataFrame(rows, columns=["target", "words", "error of R", "error of κ"])

        return read

    def work(self) -> bool:
        """Do whatever is not in the cache. True on the process that goes on to write the report."""
        missing: dict[Weights, list[Job]] = {}
        for job in self._jobs.values():
            if not job.is_done():
                missing.setdefault(job.weights, []).append(job)
        if not missing:
            return True
        if is_first_process():
            self._announce(missing)
        device, team = self._launch()
        for weights, jobs in missing.items():
            model = weights.load().to(device)
            for job in jobs:
                job.run(model, team)
            del model
            gc.collect()  # one model in memory at a time
        return team.rank == 0

    def _launch(self) -> tuple[torch.device, Team]:
        if self._request.devices == 1:
            return torch.device(self._accelerator), Team()
        from lightning.fabric import Fabric
        from lightning.fabric.strategies import DDPStrategy

        fabric = Fabric(
            accelerator=self._accelerator, strategy=DDPStrategy(timeout=PATIENCE), devices=self._request.devices
        )
        fabric.launch()
        return fabric.device, Team.everyone()

    def _announce(self, missing: dict[Weights, list[Job]]) -> None:
        total, sharing = 0.0, self._request.devices if self._accelerator == "cuda" else 1
        for weights, jobs in missing.items():
            nodes = sum(job.nodes() for job in jobs)
            seconds = forward_seconds(nodes / sharing, weights.source.block_weights, self._accelerator)
            console.print(f"{weights.name}: {nodes:,} nodes to run, about {duration(seconds)}")
            total += seconds
        console.print(
            f"In all about {duration(total)} on the {self._accelerator.upper()}, besides loading. "
            "To shorten it, probe fewer or shorter prompts, as with --templates '*_5' --tasks one --count 2. "
            "An interrupted analysis continues where it stopped."
        )


def sensitivity_methods(subjects: Sequence[Subject], base: Method) -> list[Method]:
    """The word-like mask " _" is tried only if it is one token for every model."""
    tokenizers = [subject.weights[0].source.tokenizer for subject in subjects]
    underscore = all(len(tokenizer.encode(" _", add_special_tokens=False)) == 1 for tokenizer in tokenizers)
    return other_methods(base, [None, *EMBEDDING_MASKS, *[" _"] * underscore])
