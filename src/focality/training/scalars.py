"""The numbers that are logged for a measurement."""

from collections.abc import Collection

import torch

from focality.games.focality import BANDS, BandSums, Profile, mean
from focality.games.roles import types_among
from focality.measure.job import Results
from focality.probe.method import Method
from focality.runs.tables import Tables
from focality.stats.prompt_values import effect_values
from focality.tasks.problem import Problem
from focality.training.log_keys import accuracy_key, effects_key, facts_trained_key, focality_key, untrained_key
from focality.training.metrics import Accuracy, Focality

Scalars = dict[str, torch.Tensor]


def scalars_of(results: Results, tables: Tables, method: Method, trained_facts: Collection[str]) -> Scalars:
    """Every process holds all the results, so the metrics have nothing to sum across processes."""
    return _accuracy_by_task(results, trained_facts) | _effects_by_task(tables) | _focality_by_task(results, method)


def _accuracy_by_task(results: Results, trained_facts: Collection[str]) -> Scalars:
    by_task: dict[str, list[tuple[str, Problem]]] = {}
    for problem, continuation in zip(results.job.answered, results.continuations, strict=True):
        if problem.answer is not None:
            by_task.setdefault(problem.task, []).append((continuation.written, problem))
    values = {}
    for task, pairs in by_task.items():
        values[accuracy_key(task)] = _accuracy(pairs)
        if trained_facts and all(problem.fact for _, problem in pairs):
            untrained = [(written, problem) for written, problem in pairs if problem.fact not in trained_facts]
            values[facts_trained_key(task)] = torch.tensor(1 - len(untrained) / len(pairs), dtype=torch.float64)
            values[untrained_key(task)] = _accuracy(untrained)
    return values


def _accuracy(pairs: list[tuple[str, Problem]]) -> torch.Tensor:
    metric = Accuracy(sync_on_compute=False)
    metric.update([written for written, _ in pairs], [problem for _, problem in pairs])
    return metric.compute()


def _effects_by_task(tables: Tables) -> Scalars:
    values = Scalars()
    for found in effect_values(tables):
        by_band = torch.from_numpy(mean(BandSums.of(found.values).means(), 0))
        for band, means in zip(BANDS, by_band, strict=True):
            values |= {effects_key(found.task, f"{band}/{name}"): means[i] for i, name in enumerate(found.groups)}
    return values


def _focality_by_task(results: Results, method: Method) -> Scalars:
    by_task: dict[str, list[Profile]] = {}
    for problem, probed in zip(*results.probed(method), strict=True):
        by_task.setdefault(problem.task, []).append(probed.profile)
    values: Scalars = {}
    for task, profiles in by_task.items():
        types = types_among(profile.roles.tolist() for profile in profiles)
        metric = Focality(results.first_layer_is_blind(method), types, sync_on_compute=False)
        metric.update(profiles)
        values |= {focality_key(task, key): value for key, value in metric.compute().items()}
    return values
