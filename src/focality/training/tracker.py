"""Measuring a model as it trains, whichever trainer that is."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

from torch import nn

from focality.errors import InputError, require_choice
from focality.measure.cost import Cost
from focality.measure.description import describe
from focality.measure.job import Job
from focality.measure.measurer import Measurer
from focality.models.check import CheckedModel
from focality.models.hardware import device_of
from focality.models.parts import Parts
from focality.models.route import Route
from focality.probe.effect_settings import EffectSettings
from focality.probe.method import ARITHMETICS, Method, chosen_tap
from focality.runs.about import About
from focality.runs.folder import RunFolder
from focality.runs.schedule import Moment, count_text
from focality.runs.tables import Tables
from focality.tasks.problem import Format, FormatOptions, Problem, Prompts, as_problems, require_unseen
from focality.tasks.shots import FormatSettings
from focality.team import Team
from focality.terminal import console, disk_size, duration
from focality.training.output_record import OutputRecord
from focality.training.records import MemoryRecord, Record
from focality.training.scalars import Scalars, scalars_of, without_gaps


class Tracker:
    """What `InteractionProbe` and `TrainerProbe` share. They add only when to measure, and where to log.

    A prompt is text, or a `Problem`, which adds a task and an answer to check. `answered` are the problems for
    accuracy; by default, the prompts. Those from templates also get their answer effects. `effects` turns those off, or
    has their settings. The model is the trainer's, unless `model` names one. The `format` is as for `Probe`.
    With an `output_dir` it writes a run folder with a live report, which with `keep_games` also has every score.
    """

    def __init__(
        self,
        prompts: Prompts,
        tokenizer: Any,
        tap: str = "auto",
        score: str = "cosine",
        mask: str | int | None = None,
        *,
        answer_token: int = 1,
        answered: Iterable[Problem] | None = None,
        trained_facts: Collection[str] | None = None,
        every_n_steps: int | None = None,
        arithmetic: str = "auto",
        effects: bool | Mapping[str, Any] = True,
        model: nn.Module | None = None,
        output_dir: str | Path | None = None,
        keep_games: bool = False,
        record: Record | None = None,
        **format: Unpack[FormatOptions],
    ) -> None:
        require_choice("arithmetic", arithmetic, ARITHMETICS)
        if keep_games and output_dir is None and record is None:
            raise InputError("keep_games needs an output_dir to keep them in.")
        probed = as_problems(prompts, Format(**format))
        answered = probed if answered is None else as_problems(answered, Format(**format))
        require_unseen([*probed, *answered])
        for problem in probed:
            problem.require_probeable()
        self.tokenizer, self.every_n_steps = tokenizer, every_n_steps
        self._tap, self.method = tap, Method(chosen_tap(tap), score, mask, answer_token)
        self.route: Route | None = None  # what the latest check of the model found
        job = Job(answered, probed, [self.method], arithmetic, keeps_games=keep_games)
        self.job = job.and_effects(EffectSettings.of(effects))
        self._trained_facts, self._model = trained_facts, model
        self.output_dir = None if output_dir is None else Path(output_dir).expanduser()
        self._record = record or (OutputRecord(RunFolder(self.output_dir)) if self.output_dir else MemoryRecord())
        self._measurer: Measurer | None = None
        self._set_up()

    def _set_up(self) -> None:
        """For a subclass's own state, so that it need not repeat the arguments above."""

    @property
    def tables(self) -> Tables:
        """`accuracy`, `effects`, `focality` and `controls`, as in a run folder."""
        return self._record.tables()

    def prepare(self, parts: Parts) -> Cost:
        """Plan for a model with these parts, and give the cost of one measurement. No weights are needed yet."""
        self.method = replace(self.method, tap=chosen_tap(self._tap, parts.taps))
        self.job = replace(self.job, methods=[self.method])
        self._measurer = Measurer(parts, self.tokenizer)
        return self._measurer.cost(self.job)

    @cached_property
    def _job_digest(self) -> str:
        answered = [(problem.task, problem.key) for problem in self.job.answered]
        what = (
            answered,
            [(problem.task, problem.key, problem.prompt.players) for problem in self.job.probed],
            replace(self.method, tap=chosen_tap(self._tap)),
            self.job.effects,
            [problem.origin and problem.origin.key for problem in self.job.with_effects],
        )
        return hashlib.sha256(repr(what).encode()).hexdigest()[:16]

    def _begin(self, model: nn.Module, step: int, devices: int, nodes: int = 1) -> None:
        """Training starts or goes on from this step."""
        if self._measurer is None:
            parts = Parts.of(model)
            cost = self.prepare(parts)
            time = duration(cost.seconds(parts, device_of(model).type, devices, nodes))
            games = [f"Its games take up to {disk_size(cost.game_bytes)}."] * self.job.keeps_games
            if Team.everyone().rank == 0:
                console.print(f"Each measurement runs {cost.nodes:,} nodes, in about {time}.", *games, *cost.notices())
        self._record.begin(model, step, self._job_digest, lambda: self._describe(model))

    def _describe(self, model: nn.Module) -> About:
        checked, format = CheckedModel(model), [*self.job.probed, *self.job.answered][0].format
        return describe(
            checked.parts,
            self.tokenizer,
            self.method,
            model=checked.inner.name_or_path or type(checked.inner).__name__,
            revision=None,
            first_layer_is_blind=checked.first_layer_is_blind(self.method.tap),
            prompt_format=FormatSettings.of(format),
            effects=self.job.effects,
        )

    def _measure(self, model: nn.Module, moment: Moment, log: Callable[[Scalars], None]) -> Tables:
        """The model as it is now, recorded as that of this moment. Every process must call it."""
        assert self._measurer is not None
        weights, cache = self._record.cache(model)
        label = f"Step {moment.step}" if math.isnan(moment.epoch) else f"Epoch {count_text(moment.epoch)}"
        results = self._measurer.measure(model, self.job, weights, cache, Team.everyone(), label)
        tables = results.tables(self.method, self._trained_facts).at(moment)
        log(scalars_of(tables, results.first_layer_is_blind(self.method)))
        self.route = results.route
        self._record.add(moment, tables, self.route, results.games(self.method))
        return tables

    def _row(self, moment: Moment, metrics: Scalars) -> dict[str, float]:
        """What a logger gets of a measurement."""
        known = without_gaps(metrics)
        return known | self._record.labels(moment) | ({} if math.isnan(moment.epoch) else {"epoch": moment.epoch})
