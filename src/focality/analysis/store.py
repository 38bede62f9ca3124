"""Everything that needs a model, kept on disk under a hash of all that it depends on.

Work is first ordered, which gives a function that reads its result. `run` then does what is missing.
"""

import gc
import hashlib
import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from focality.analysis.subjects import Weights
from focality.files import whole
from focality.games.interactions import Interactions
from focality.models import tree
from focality.models.decoding import greedy_answers
from focality.models.families import first_layer_is_blind, require_length
from focality.models.hardware import forward_seconds
from focality.models.team import Team
from focality.models.tokens import encode_examples
from focality.probe.method import Method
from focality.probe.probe import Probe, make_plan
from focality.report.prompt_figures import PromptStudy
from focality.runs.tables import Tables, accuracy_table, probe_tables
from focality.tasks.task import Problem
from focality.tasks.words import Prompt
from focality.terminal import console, duration

_CODE = [version(name) for name in ("focality", "transformers", "peft")]


@dataclass(frozen=True)
class _Job:
    nodes: int
    run: Callable[[Any, Team], None]  # given the model


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._jobs: dict[Weights, list[_Job]] = {}
        self._ordered: set[Path] = set()

    def _path(self, weights: Weights, *inputs: object) -> Path:
        return (
            self._folder
            / hashlib.sha256(repr((_CODE, weights.fingerprint, inputs)).encode()).hexdigest()[:32]
        )

    def _is_missing(self, path: Path) -> bool:
        """True once for each result that is not on disk."""
        missing = path not in self._ordered and not path.exists()
        self._ordered.add(path)
        return missing

    def answers(self, weights: Weights, texts: Sequence[str]) -> Callable[[], list[str]]:
        path, tokenizer = self._path(weights, "answers", texts), weights.source.tokenizer
        if not texts:
            return list

        def run(model: Any, team: Team) -> None:
            written = greedy_answers(model, tokenizer, texts, team, _label(team, weights, "accuracy"))
            if team.rank == 0:
                with whole(path) as scratch:
                    scratch.write_text(json.dumps(written))

        if self._is_missing(path):
            rows = tree.padded(
                [example.prompt for example in encode_examples(tokenizer, texts, [1] * len(texts))]
            )
            require_length(weights.source.config, rows.shape[1])
            nodes = int(tree.new_nodes(rows[tree.tree_order(rows)]).sum()) + 4 * len(
                texts
            )  # a few answer tokens each
            self._jobs.setdefault(weights, []).append(_Job(nodes, run))
        return lambda: json.loads(path.read_text())

    def probe(
        self, weights: Weights, problems: Sequence[Problem], methods: Sequence[Method], arithmetic: str
    ) -> Callable[[Method], Tables]:
        """Methods with one mask share a forward pass. Each pack is kept until its pass is complete."""
        prompts, tokenizer = [problem.prompt for problem in problems], weights.source.tokenizer
        names = [(problem.task, problem.template) for problem in problems]
        paths = {
            method: self._path(weights, "probe", prompts, names, method, arithmetic) for method in methods
        }

        def run(shared: list[Method], model: Any, team: Team) -> None:
            probe = Probe(model, tokenizer, mask=shared[0].mask, arithmetic=arithmetic, team=team)
            packs = self._path(weights, "packs", prompts, shared, arithmetic)
            results = probe.compare(prompts, shared, _label(team, weights, "probe"), partial(_kept, packs))
            if team.rank == 0:
                for method in shared:  # each method's games are let go of as soon as they are summarised
                    tables = Tables(accuracy_table([], []), *probe_tables(problems, results.pop(0), method))
                    if not paths[method].exists():  # another analysis may have got there first
                        tables.write(paths[method])
                shutil.rmtree(packs, ignore_errors=True)

        missing = [method for method, path in paths.items() if self._is_missing(path)]
        for mask in dict.fromkeys(method.mask for method in missing):
            nodes = make_plan(tokenizer, prompts, mask).nodes if prompts else 0
            cost = nodes * (2 if arithmetic == "float64" else 1)
            self._jobs.setdefault(weights, []).append(
                _Job(cost, partial(run, [m for m in missing if m.mask == mask]))
            )
        return lambda method: Tables.read(paths[method])

    def study(
        self, weights: Weights, prompt: Prompt, method: Method, arithmetic: str, layer: int
    ) -> Callable[[], PromptStudy]:
        path, source = self._path(weights, "study", prompt, method, arithmetic), weights.source
        answers, masks = (
            self.answers(weights, [prompt.text]),
            _masks_to_show(prompt) if method.tap != "output" else {},
        )

        def run(model: Any, team: Team) -> None:
            probe = Probe(model, source.tokenizer, **vars(method), arithmetic=arithmetic, team=team)
            [game] = probe([prompt], _label(team, weights, "prompt"))
            if team.rank == 0:
                tokens, positions = (
                    probe.by_position(prompt, list(masks.values())) if masks else ([], np.empty(0))
                )
                with whole(path) as scratch, scratch.open("wb") as file:
                    np.savez(file, scores=game.scores, tokens=np.array(tokens, str), positions=positions)

        def read() -> PromptStudy:
            with np.load(path) as saved:
                game = Interactions(prompt.words, prompt.roles, saved["scores"])
                tokens, positions = (
                    tuple(saved["tokens"].tolist()),
                    dict(zip(masks, saved["positions"], strict=True)),
                )
            blind = first_layer_is_blind(source.config, method.tap)
            return PromptStudy(weights.name, prompt.text, answers()[0], game, layer, blind, tokens, positions)

        if self._is_missing(path):
            self._jobs.setdefault(weights, []).append(
                _Job(make_plan(source.tokenizer, [prompt], method.mask).nodes, run)
            )
        return read

    def announce(self, accelerator: str, devices: int) -> None:
        total = 0.0
        for weights, jobs in self._jobs.items():
            nodes = sum(job.nodes for job in jobs)
            seconds = forward_seconds(nodes, weights.source.block_weights, accelerator) / (
                devices if accelerator == "cuda" else 1
            )
            console.print(f"{weights.name}: {nodes:,} nodes to run, about {duration(seconds)}")
            total += seconds
        console.print(
            f"In all about {duration(total)} on the {accelerator.upper()}, besides loading. To shorten it, probe fewer or "
            "shorter prompts: --tasks one --templates '*_5' --count 2. An interrupted analysis continues where it stopped."
        )

    @property
    def has_work(self) -> bool:
        return bool(self._jobs)

    def run(self, device: Any, team: Team) -> None:
        for weights, jobs in self._jobs.items():
            model = weights.load().to(device)
            for job in jobs:
                job.run(model, team)
            del model
            gc.collect()  # one model in memory at a time


def _kept(folder: Path, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    path = folder / f"{name}.npy"
    if path.exists():
        return np.load(path)
    scores = compute()
    with whole(path) as scratch:
        np.save(scratch, scores)
    return scores


def _label(team: Team, weights: Weights, work: str) -> str | None:
    return f"{weights.name}: {work}" if team.rank == 0 else None


def _masks_to_show(prompt: Prompt) -> dict[str, int]:
    """For the paper's Figure 8: the subsets that leave out all words of one role."""
    return {
        f"{role} words masked": sum(1 << i for i, other in enumerate(prompt.roles) if other != role)
        for role in ("operand", "operator", "context")
        if role in prompt.roles
    }
