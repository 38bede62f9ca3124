"""The Callback that measures accuracy, answer effects and focality as a model trains."""

import hashlib
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Unpack

import lightning
from torch import nn

from focality.errors import require_choice
from focality.measure.cost import Cost
from focality.measure.job import Job
from focality.measure.measurer import Measurer
from focality.models.hardware import device_of
from focality.models.parts import Parts
from focality.models.route import Route
from focality.probe.effect_settings import EffectSettings
from focality.probe.method import ARITHMETICS, Method, chosen_tap
from focality.runs.schedule import Moment
from focality.runs.tables import Tables
from focality.tasks.problem import Format, FormatOptions, Problem, Prompts, as_problems, require_unseen
from focality.team import Team
from focality.terminal import console, duration
from focality.training.callbacks.position import Position
from focality.training.callbacks.records import MemoryRecord, Record
from focality.training.log_keys import accuracy_key, effects_key, focality_key, untrained_key
from focality.training.scalars import Scalars, scalars_of


class InteractionProbe(lightning.Callback):
    """Probes `prompts` before training and after every epoch, and logs to the trainer's loggers.

    A prompt is text, or a `Problem`, which adds a task and an answer to check. `answered` are the problems for
    accuracy; by default, the prompts. The model is the LightningModule's Hugging Face model, or of several the one
    that learns, unless `model` names one.
    `tables` holds everything that was measured, and is saved in the trainer's checkpoints.
    Answered problems from templates also get their answer effects. `effects` turns those off, or has their settings.
    The `format` is as for `Probe`.

    After each measurement it calls `on_measurement(trainer, moment, tables)` on every callback that has that method.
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
        trained_facts: Collection[str] = (),
        every_n_steps: int | None = None,
        arithmetic: str = "auto",
        effects: bool | Mapping[str, Any] = True,
        model: nn.Module | None = None,
        record: Record | None = None,
        **format: Unpack[FormatOptions],
    ) -> None:
        require_choice("arithmetic", arithmetic, ARITHMETICS)
        probed = as_problems(prompts, Format(**format))
        answered = probed if answered is None else as_problems(answered, Format(**format))
        require_unseen([*probed, *answered])
        for problem in probed:
            problem.prompt.require_probeable()
        self.tokenizer, self.every_n_steps = tokenizer, every_n_steps
        self._tap, self.method = tap, Method(chosen_tap(tap), score, mask, answer_token)
        self.route: Route | None = None  # what the latest check of the model found
        self.job = Job(answered, probed, [self.method], arithmetic).and_effects(EffectSettings.of(effects))
        self._trained_facts, self._model, self._record = trained_facts, model, record or MemoryRecord()
        self._measurer: Measurer | None = None
        self._position, self._is_fitting = Position(), True
        self._inside_epoch: dict[int, int] = {}  # the batches before each step that was measured in this epoch
        self._number_among_alike = id(self)  # Lightning wants distinct keys before `setup` can count them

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

    @property
    def state_key(self) -> str:
        """A checkpoint's tables go only to a callback that measures the same thing."""
        return self._generate_state_key(job=self._job_digest, number=self._number_among_alike)

    @cached_property
    def _job_digest(self) -> str:
        answered = [(problem.task, problem.key) for problem in self.job.answered]
        what = (
            answered,
            [(problem.task, problem.key, problem.prompt.players) for problem in self.job.probed],
            self.method,
            self.job.effects,
            [problem.origin and problem.origin.key for problem in self.job.with_effects],
        )
        return hashlib.sha256(repr(what).encode()).hexdigest()[:16]

    def state_dict(self) -> dict[str, Any]:
        return {
            "position": asdict(self._position),
            "inside_epoch": dict(self._inside_epoch),
        } | self._record.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self._is_fitting:  # `trainer.test(ckpt_path="best")` must not take back the later epochs' tables
            return
        self._position, self._inside_epoch = Position(**state_dict["position"]), state_dict["inside_epoch"]
        self._record.load_state_dict(state_dict)

    def setup(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule, stage: str) -> None:
        self._is_fitting = stage == "fit"
        probes = [callback for callback in callbacks_of(trainer) if isinstance(callback, InteractionProbe)]
        self._number_among_alike = [probe for probe in probes if probe._job_digest == self._job_digest].index(self)

    def teardown(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule, stage: str) -> None:
        self._measurer = None  # another fit may bring another model

    def on_train_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        self._position.start(trainer)
        if self._measurer is None:
            self._print_cost(trainer)
        self._measure_once(trainer)

    def on_train_batch_end(
        self, trainer: lightning.Trainer, pl_module: lightning.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        position, has_stepped = self._position, self._position.step != trainer.global_step
        position.after_batch(trainer, batch_idx)
        if not position.batches:
            for step, batches in self._inside_epoch.items():
                self._record.correct_epoch(step, position.epochs - 1 + batches / position.length)
            self._inside_epoch = {}
        elif has_stepped and self.every_n_steps and position.step % self.every_n_steps == 0:
            self._measure_once(trainer)
        intervals = [getattr(monitor, "_every_n_train_steps", 0) for monitor in self._monitors(trainer)]
        if has_stepped and any(interval and position.step % interval == 0 for interval in intervals):
            self._measure_once(trainer)

    def on_validation_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        """Monitors also read a key after each validation, which comes before the end of the epoch."""
        if self._is_fitting and not trainer.sanity_checking and self._monitors(trainer):
            self._measure_once(trainer)

    def on_train_epoch_end(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        self._measure_once(trainer)

    def _measure_once(self, trainer: lightning.Trainer) -> None:
        position = self._position
        moment = self._record.moment(position.epoch, position.step)
        if not self._record.has(moment):
            if position.batches:
                self._inside_epoch[position.step] = position.batches
            self.measure(trainer, moment)

    def _monitors(self, trainer: lightning.Trainer) -> list[lightning.Callback]:
        """The callbacks that watch one of these keys. They must never be given the value of earlier weights."""
        return [
            each for each in callbacks_of(trainer) if str(getattr(each, "monitor", "")).startswith(self._key_starts)
        ]

    @cached_property
    def _key_starts(self) -> tuple[str, ...]:
        answered, probed = ({problem.task for problem in part} for part in (self.job.answered, self.job.probed))
        bands = [*(effects_key(task, "") for task in answered), *(focality_key(task, "") for task in probed)]
        return *map(accuracy_key, answered), *map(untrained_key, answered), *bands

    def measure(self, trainer: lightning.Trainer, moment: Moment) -> None:
        """Measure the model as it is now, and record it as that of this moment. Every process must call it."""
        assert self._measurer is not None
        model = self._model_in(trainer)
        weights, cache = self._record.cache(model)
        label = f"Step {moment.step}" if math.isnan(moment.epoch) else f"Epoch {moment.epoch:.4g}"
        results = self._measurer.measure(model, self.job, weights, cache, Team.everyone(), label)
        tables = results.tables(self.method, self._trained_facts).at(moment)
        self._log(trainer, moment, scalars_of(results, tables, self.method, self._trained_facts))
        self.route = results.route
        self._record.add(moment, tables, self.route)
        for callback in callbacks_of(trainer):
            if hasattr(callback, "on_measurement"):
                callback.on_measurement(trainer, moment, tables)

    def _model_in(self, trainer: lightning.Trainer) -> nn.Module:
        return trainer.lightning_module if self._model is None else self._model

    def _print_cost(self, trainer: lightning.Trainer) -> None:
        model = self._model_in(trainer)
        parts = Parts.of(model)
        cost = self.prepare(parts)
        if trainer.is_global_zero:
            seconds = cost.seconds(parts, device_of(model).type, trainer.num_devices, trainer.num_nodes)
            console.print(f"Each measurement runs {cost.nodes:,} nodes, in about {duration(seconds)}.", *cost.notices())

    def _log(self, trainer: lightning.Trainer, moment: Moment, metrics: Scalars) -> None:
        """`self.log` would be refused in some of these hooks, and would average the measurements of an epoch."""
        trainer.callback_metrics.update(metrics)  # for EarlyStopping and ModelCheckpoint
        scalars = {key: float(value) for key, value in metrics.items() if not value.isnan()}
        when = self._record.labels(moment) | ({} if math.isnan(moment.epoch) else {"epoch": moment.epoch})
        for logger in trainer.loggers if trainer.is_global_zero else ():
            logger.log_metrics(scalars | when, moment.step)
            logger.save()


def callbacks_of(trainer: lightning.Trainer) -> list[lightning.Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]
