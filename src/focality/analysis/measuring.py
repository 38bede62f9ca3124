"""Ordering what an analysis needs from models, running it, and turning the results into runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import platformdirs
import torch

from focality.analysis.request import Request, other_methods
from focality.analysis.store import Store
from focality.analysis.subjects import Subject
from focality.errors import InputError
from focality.games.focality import TYPES
from focality.models.hardware import pick_accelerator
from focality.models.team import PATIENCE, Team
from focality.probe.method import EMBEDDING_MASKS, Method
from focality.report.prompt_figures import PromptStudy
from focality.runs.describing import describe_model
from focality.runs.folder import Run
from focality.runs.tables import Tables, accuracy_table, trained_facts
from focality.tasks.task import Problem
from focality.tasks.words import Prompt
from focality.terminal import is_first_process


class Measurer:
    """Each method orders work and gives a function that reads its result, to be called after `run`."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._accelerator = pick_accelerator(request.accelerator, request.devices)
        self._store = Store(Path(request.cache or platformdirs.user_cache_path("focality")))

    def runs(
        self,
        subject: Subject,
        answered: Sequence[Problem],
        probed: Sequence[Problem],
        methods: Sequence[Method],
    ) -> Callable[[Method], Run]:
        store, source = self._store, subject.weights[0].source
        fields: dict[str, Any] = {"untuned": not any(weights.adapter for weights in subject.weights)}
        if subject.about:
            fields |= {name: getattr(subject.about, name) for name in ("selections", "stages", "settings")}
        abouts = {method: describe_model(source, method, **fields) for method in methods}
        texts, facts = [problem.text for problem in answered], trained_facts(subject.samples)
        orders = [
            (w.moment, store.answers(w, texts), store.probe(w, probed, methods, self._request.arithmetic))
            for w in subject.weights
        ]

        def read(method: Method) -> Run:
            parts = [
                replace(tables(method), accuracy=accuracy_table(answered, answers(), facts)).at(moment)
                for moment, answers, tables in orders
            ]
            return Run(
                **vars(Tables.concat(parts)), samples=subject.samples, about=abouts[method], name=subject.name
            )

        return read

    def study(self, subject: Subject, prompt: Prompt, method: Method) -> Callable[[], PromptStudy]:
        weights = subject.weights[-1]
        layers = describe_model(weights.source, method).layers
        if (layer := self._request.layer or layers) > layers:
            raise InputError(f"There is no layer {layer}: {subject.name} has {layers}.")
        return self._store.study(weights, prompt, method, self._request.arithmetic, layer)

    def noise(
        self, subject: Subject, probed: Sequence[Problem], method: Method
    ) -> Callable[[], pd.DataFrame]:
        """Noise grows with the number of words, so one prompt of each length is run in float64 as well."""
        weights, sample = subject.weights[-1], {len(p.prompt.words): p for p in reversed(probed)}
        ours, exact = (
            self._store.probe(weights, list(sample.values()), [method], a)
            for a in (self._request.arithmetic, "float64")
        )
        first = 1 + describe_model(weights.source, method).first_layer_is_blind

        def read() -> pd.DataFrame:
            table = ours(method).focality
            table = table.assign(error=(table["value"] - exact(method).focality["value"]).abs())[
                table["layer"] >= first
            ]
            rows = []
            for words, problem in sorted(sample.items()):
                errors = table[table["prompt"] == problem.text].set_index("group")["error"]
                is_type = errors.index.isin(TYPES)
                rows.append((subject.name, words, errors[is_type].max(), errors[~is_type].max()))
            return pd.DataFrame(rows, columns=["target", "words", "error of R", "error of κ"])

        return read

    def run(self) -> bool:
        """Do whatever is not stored yet. True on the process that goes on to write the report."""
        if not self._store.has_work:
            return True
        if is_first_process():
            self._store.announce(self._accelerator, self._request.devices)
        if self._request.devices == 1:
            self._store.run(torch.device(self._accelerator), Team())
            return True
        from lightning.fabric import Fabric
        from lightning.fabric.strategies import DDPStrategy

        fabric = Fabric(
            accelerator=self._accelerator,
            strategy=DDPStrategy(timeout=PATIENCE),
            devices=self._request.devices,
        )
        fabric.launch()
        self._store.run(fabric.device, Team.everyone())
        return fabric.is_global_zero


def sensitivity_methods(subjects: Sequence[Subject], base: Method) -> list[Method]:
    """The word-like mask " _" is tried only if it is one token for every model."""
    tokenizers = [subject.weights[0].source.tokenizer for subject in subjects]
    underscore = all(len(tokenizer.encode(" _", add_special_tokens=False)) == 1 for tokenizer in tokenizers)
    return other_methods(base, [None, *EMBEDDING_MASKS, *[" _"] * underscore])
