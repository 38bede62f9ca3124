"""The Callback that measures accuracy and focality as a model trains."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import lightning
from torch import nn

from focality.errors import InputError
from focality.models.decoding import greedy_answers
from focality.models.team import Team
from focality.probe.method import Method
from focality.probe.probe import Planner, Probe
from focality.runs.tables import Moment, Tables, accuracy_table, probe_tables
from focality.tasks.task import Problem
from focality.training.keys import accuracy_key, focality_key
from focality.training.metrics import Accuracy, Focality


class InteractionProbe(lightning.Callback):
    """Probes `prompts` before training and after every epoch, and logs to the trainer's loggers.

    A prompt is text, or a `Problem`, which adds a task and an answer to check. `answered` are the
    problems for accuracy; by default, the prompts. The model is the first Hugging Face model in the
    LightningModule unless `model` names one. `tables` holds everything that was measured.
    """

    def __init__(
        self,
        prompts: Iterable[str | Problem],
        tokenizer: Any,
        tap: str = "mlp_input",
        score: str = "cosine",
        mask: str | int | None = None,
        *,
        answered: Iterable[Problem] | None = None,
        trained_facts: Collection[str] = (),
        every_n_steps: int | None = None,
        arithmetic: str = "float32",
        model: nn.Module | None = None,
    ) -> None:
        if isinstance(prompts, str):
            raise InputError("Give a list of prompts, even for one.")
        self.probed = [Problem(prompt) if isinstance(prompt, str) else prompt for prompt in prompts]
        self.answered = self.probed if answered is None else list(answered)
        for problem in self.probed:
            problem.prompt.require_probeable()
        self.tokenizer, self.method, self.every_n_steps = tokenizer, Method(tap, score, mask), every_n_steps
        self._trained_facts, self._arithmetic, self._model = trained_facts, arithmetic, model
        self.plan = Planner(tokenizer, mask)  # it needs no model, so the work can be sized before one is loaded
        self._probe: Probe | None = None
        self._measured: list[Tables] = []
        self._last: Moment | None = None

    @property
    def tables(self) -> Tables:
        """`accuracy`, `focality` and `controls`, as in a run folder."""
        if not self._measured:
            raise InputError("Nothing has been measured yet.")
        return Tables.concat(self._measured)

    def setup(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule, stage: str) -> None:
        self._probe = None  # another fit may bring another model

    def on_train_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        self.measure(trainer, self.moment(trainer, 0))

    def on_train_batch_end(
        self, trainer: lightning.Trainer, pl_module: lightning.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        done = batch_idx + 1
        if self.every_n_steps and done % trainer.accumulate_grad_batches == 0 and not trainer.is_last_batch:
            moment = self.moment(trainer, done / trainer.num_training_batches)
            if moment.step % self.every_n_steps == 0:
                self.measure(trainer, moment)

    def on_train_epoch_end(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        self.measure(trainer, self.moment(trainer, 1))

    def moment(self, trainer: lightning.Trainer, into_epoch: float) -> Moment:
        return Moment("train", trainer.current_epoch + into_epoch, trainer.global_step)

    def measure(self, trainer: lightning.Trainer, moment: Moment) -> None:
        if moment == self._last:
            return
        self._last, team, module = moment, Team.everyone(), trainer.lightning_module
        if self._probe is None:
            model = module if self._model is None else self._model
            self._probe = Probe(model, self.tokenizer, **vars(self.method), arithmetic=self._arithmetic, team=team)
            self._probe.plan = self.plan
        answering, probing = (
            f"Epoch {moment.epoch:.4g}: {what}" if trainer.is_global_zero else None for what in ("accuracy", "probe")
        )
        written = greedy_answers(self._probe.model, self.tokenizer, [p.text for p in self.answered], team, answering)
        games = self._probe([problem.prompt for problem in self.probed], probing)

        scalars = {}
        for task in dict.fromkeys(p.task for p in self.answered if p.answer is not None):
            mine = team.share([i for i, p in enumerate(self.answered) if p.task == task and p.answer is not None])
            accuracy = Accuracy().to(module.device)
            accuracy.update([written[i] for i in mine], [str(self.answered[i].answer) for i in mine])
            scalars[accuracy_key(task)] = float(accuracy.compute())
        for task in dict.fromkeys(problem.task for problem in self.probed):
            focality = Focality(self._probe.first_layer_is_blind).to(module.device)
            focality.update(team.share([game for p, game in zip(self.probed, games, strict=True) if p.task == task]))
            scalars |= {focality_key(task, key): float(value) for key, value in focality.compute().items()}
        if trainer.is_global_zero:
            answers = accuracy_table(self.answered, written, self._trained_facts)
            tables = Tables(answers, *probe_tables(self.probed, games, self.method)).at(moment)
            self.record(trainer, moment, tables, {k: v for k, v in scalars.items() if not math.isnan(v)})

    def record(self, trainer: lightning.Trainer, moment: Moment, tables: Tables, scalars: dict[str, float]) -> None:
        """Called on the first process with each measurement."""
        self._measured.append(tables)
        for logger in trainer.loggers:
            logger.log_metrics(scalars | {"epoch": moment.epoch}, moment.step)
