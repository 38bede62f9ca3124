"""One start of a run: its data, model, callbacks and Trainer, put together."""

import shutil
from dataclasses import dataclass
from typing import Any

import lightning
import pandas as pd
import torch
from lightning.pytorch.callbacks import LambdaCallback

from focality.measure.model_facts import ModelFacts
from focality.models.adapters import with_lora
from focality.models.check import CheckedModel
from focality.models.loading import ModelSource
from focality.models.whole_weights import Learnt, WholeWeights
from focality.runs.about import About
from focality.runs.checkpoint import Checkpoint
from focality.runs.folder import RunFolder
from focality.runs.recovery import Recovery
from focality.runs.schedule import Schedule
from focality.terminal import console, is_first_process
from focality.training.announcement import announce_disk, announce_run
from focality.training.callbacks.checkpoint import Checkpointer
from focality.training.callbacks.gaps import GapFiller
from focality.training.callbacks.guards import StopOnDivergence, StopOnSigterm
from focality.training.callbacks.probe import InteractionProbe
from focality.training.callbacks.progress import Progress
from focality.training.callbacks.report import ReportWriter
from focality.training.callbacks.step_log import StepLog
from focality.training.curriculum import Curriculum, Stage
from focality.training.module import LoraModule
from focality.training.records import FolderRecord
from focality.training.samples import as_trained
from focality.training.settings import Settings
from focality.training.trainer import make_loggers, make_trainer

MODEL_OPTION = "model.name=FOLDER or model.tokenizer=FOLDER"


@dataclass
class Fit:
    """One start of a run. Making it plans the work and announces it, before any weights are loaded."""

    settings: Settings
    folder: RunFolder
    facts: ModelFacts
    source: ModelSource
    about: About
    samples: pd.DataFrame
    recovery: Recovery
    start: Learnt | None  # the weights of epoch 0 if they are not the base model's, until the first epoch is done

    def __post_init__(self) -> None:
        self._curriculum = self._make_curriculum()
        self._probe = self._make_probe(self._curriculum.schedule)
        cost = self._probe.prepare(self.source.parts)
        if is_first_process():
            announce_run(
                self.settings,
                self.folder,
                self.source,
                self._curriculum,
                self._probe,
                cost,
                self.recovery.done,
                self._measurements_ahead(),
            )
            announce_disk(self.folder, self.about, self.source, cost.game_bytes, self._measurements_ahead())

    def _measurements_ahead(self) -> int:
        moments = self._curriculum.schedule.moments(self._probe.every_n_steps)
        return sum(moment.epoch > self.recovery.done for moment in moments) + len(self.recovery.unmeasured)

    def _load_model(self) -> Any:
        """With the weights that are to be trained, and only those, asking for gradients."""
        source, lora, last = self.source, self.settings.lora, self.recovery.checkpoint
        torch.manual_seed(self.settings.seed)  # for the weights of a model from scratch
        model = source.load()
        if learnt := last.adapter if last else self.start:
            return learnt.attach(model, source.revision)
        if self.settings.tuning == "lora":
            torch.manual_seed(self.settings.seed)
            return with_lora(model, lora.rank, lora.alpha, lora.dropout, lora.targets, source.revision)
        if self.settings.tuning == "scratch" and not self.recovery.done:
            self.start = WholeWeights.of(model)
        return model.float().requires_grad_()

    def run(self) -> None:
        settings, folder, source = self.settings, self.folder, self.source
        model = self._load_model()  # it downloads a hub's model, so only now are all its files there
        files = self.about.model_files or self.facts.files(source.location)
        where = {"model": source.name, "revision": source.revision, "tokenizer": source.location.tokenizer}
        blind = CheckedModel(model).first_layer_is_blind(self.about.method.tap)
        self.about = self.about.model_copy(update=where | {"model_files": files, "first_layer_is_blind": blind})
        module = LoraModule(
            model,
            **settings.optimizer.model_dump(),
            activation_checkpointing=settings.trainer.activation_checkpointing,
            compile=settings.trainer.compile,
        )
        loggers = make_loggers(settings, folder, self.about)
        trainer = make_trainer(settings, self._curriculum.schedule.epochs, self._callbacks(), loggers)
        if trainer.is_global_zero:
            self._prepare_folder()
            for logger in loggers:
                logger.log_hyperparams(self.about.settings)
        try:
            trainer.fit(module, self._curriculum)
        except SystemExit:  # how Ctrl-C and SIGTERM come out of Lightning
            if trainer.is_global_zero:
                console.print(f"Interrupted. To continue, run train.py with resume={folder.path}")
            raise
        if trainer.is_global_zero:
            shutil.rmtree(folder.unfinished)
            console.print(f"Done. The report is {folder.report}")

    def _callbacks(self) -> list[lightning.Callback]:
        """Lightning calls each hook in this order."""
        return [
            StopOnSigterm(),
            StopOnDivergence(),
            StepLog(self._curriculum.schedule),
            Progress(),
            LambdaCallback(on_train_epoch_end=self._note_route),
            Checkpointer(self.folder, self.about, self.samples, self.recovery),
            GapFiller(self.folder, self._probe, self.recovery, self.source),
            self._probe,
            ReportWriter(self.folder, self.about),
        ]

    def _note_route(self, trainer: lightning.Trainer, module: LoraModule) -> None:
        if trainer.is_global_zero and module.route:
            self.folder.note_route("training", module.route)

    def _prepare_folder(self) -> None:
        if aside := self.recovery.apply(self.folder, self.about, self.samples):
            console.print(f"What is damaged or will be trained again has been moved to {aside}")
        if self.start and not self.folder.checkpoint(0).exists():
            moment = self._curriculum.schedule.epoch_end(0)
            Checkpoint(self.start, self.about, moment, self.samples).write(self.folder.checkpoint(0))
        self.folder.unfinished.mkdir(exist_ok=True)

    def _make_curriculum(self) -> Curriculum:
        stages = []
        for stage in self.settings.curriculum.stages:
            problems = as_trained(self.samples[self.samples["stage"] == stage.name], self.about)
            answers = [problem.answer for problem in problems if problem.answer is not None]
            stages.append(Stage(stage.name, problems, answers, stage.epochs, stage.batch_size))
        curriculum = Curriculum(stages, self.source.tokenizer, self.settings.seed)
        self.source.parts.require_length(max(len(p) + len(a) for stage in curriculum.examples for p, a in stage))
        return curriculum

    def _make_probe(self, schedule: Schedule) -> InteractionProbe:
        answered, probed = self.about.problems(set(self.samples["prompt"]))
        return InteractionProbe(
            probed,
            self.source.tokenizer,
            **vars(self.about.method),
            answered=answered,
            trained_facts=set(self.samples["fact"]),
            every_n_steps=self.settings.probe.every_n_steps,
            arithmetic=self.settings.probe.arithmetic,
            effects=self.about.effects.model_dump(),
            keep_games=self.settings.probe.keep_games,
            record=FolderRecord(self.folder, self.about, schedule),
        )
