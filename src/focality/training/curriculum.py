"""Stages of samples, and the batches of each epoch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import lightning
import numpy as np
import torch

from focality.errors import InputError
from focality.models.comparison import Work
from focality.models.forward_pass import Places
from focality.models.tokens import Example, encode_examples
from focality.models.tree import PAD, new_nodes, padded
from focality.runs.schedule import Schedule, StageSize
from focality.tasks.answers import Answer
from focality.tasks.problem import Format, FormatOptions, Problem, as_problems
from focality.team import Team


@dataclass(frozen=True)
class Stage:
    """The samples of a stage, and how they are trained on."""

    name: str
    prompts: Sequence[str | Problem]  # a Problem brings its format, and its rule for the space
    answers: Sequence[Answer]
    epochs: int
    batch_size: int

    def problems(self, format: Format) -> list[Problem]:
        if len(self.prompts) != len(self.answers):
            raise InputError(f"Stage {self.name} has {len(self.prompts)} prompts, but {len(self.answers)} answers.")
        pairs = zip(as_problems(self.prompts, format), self.answers, strict=True)
        return [p if p.answer is answer else replace(p, answer=answer, contrast=None) for p, answer in pairs]


@dataclass
class Batch:
    """One process's part of a step's samples, and that step's place in the schedule."""

    rows: np.ndarray
    places: Places  # [targets]: the tokens that predict an answer or end token
    labels: np.ndarray  # [targets]
    weight: float  # makes the sum of its token losses, averaged over all parts, the global batch's mean
    samples: int  # in the global batch
    progress: float  # through the stage, from 0 at its first step

    @classmethod
    def of(cls, examples: Sequence[Example], part: int = 0, parts: int = 1, progress: float = 0.0) -> "Batch":
        # Neighbours in sorted order share the most. A part left without samples still has to take the step.
        mine = sorted(examples)[len(examples) * part // parts : len(examples) * (part + 1) // parts]
        weight = parts / sum(len(example.answer) for example in examples) if mine else 0.0
        mine = mine or [examples[0]]
        rows = padded([prompt + answer[:-1] for prompt, answer in mine])
        places = [(row, len(p) - 1 + i) for row, (p, a) in enumerate(mine) for i in range(len(a))]
        labels = np.concatenate([example.answer for example in mine])
        return cls(rows, Places(*np.array(places).T), labels, weight, len(examples), progress)

    def work(self, further_rows: Sequence[Sequence[int]]) -> Work:
        """For the check of the model."""
        is_token = self.rows != PAD
        own = [row[kept].tolist() for row, kept in zip(self.rows, is_token, strict=True)]
        return Work("Training", [*own, *further_rows], np.inf, lambda: is_token.sum() / new_nodes(self.rows).sum())


class Curriculum(lightning.LightningDataModule):
    """The stage, the order of samples and the dropout all follow from the seed and the epoch alone.

    So a resumed run needs no saved random state, only the trainer's epoch.
    """

    def __init__(self, stages: Sequence[Stage], tokenizer: Any, seed: int = 0, **format: Unpack[FormatOptions]) -> None:
        super().__init__()
        if tokenizer.eos_token_id is None:
            raise InputError("The tokenizer has no end token to finish an answer with.")
        self.stages, self.seed = stages, seed
        self.examples = [encode_examples(tokenizer, stage.problems(Format(**format))) for stage in stages]
        self.schedule = Schedule([StageSize(s.name, s.epochs, len(s.prompts), s.batch_size) for s in stages])

    @property
    def rows(self) -> list[list[int]]:
        return [prompt + answer[:-1] for stage in self.examples for prompt, answer in stage]

    def shuffled(self, epoch: int) -> list[Example]:
        examples = self.examples[self.schedule.stage_index(epoch)]
        return [examples[i] for i in np.random.default_rng([self.seed, epoch]).permutation(len(examples))]

    def train_dataloader(self) -> "Epoch":
        trainer = self.trainer
        assert trainer is not None
        if len(self.stages) > 1 and trainer.reload_dataloaders_every_n_epochs != 1:  # type: ignore[attr-defined]
            raise InputError("Several stages need Trainer(reload_dataloaders_every_n_epochs=1).")
        return Epoch(self, trainer)


class Epoch:
    """The batches of the epoch that the trainer is in."""

    def __init__(self, curriculum: Curriculum, trainer: lightning.Trainer) -> None:
        self._curriculum, self._trainer = curriculum, trainer
        # Lightning asks for a loader even when every epoch is done.
        schedule = curriculum.schedule
        index = schedule.stage_index(min(self._number, schedule.epochs))
        self._stage = schedule.stages[index]
        self._first_epoch = schedule.stage_ends[index].epoch - self._stage.epochs + 1

    @property
    def _number(self) -> int:
        return self._trainer.current_epoch + 1

    def __len__(self) -> int:
        return self._stage.steps_per_epoch * self._trainer.accumulate_grad_batches

    def __iter__(self) -> Iterator[Batch]:
        curriculum, stage, team = self._curriculum, self._stage, Team.everyone()
        examples, pieces = curriculum.shuffled(self._number), self._trainer.accumulate_grad_batches
        torch.manual_seed(np.random.default_rng([curriculum.seed, self._number, team.rank + 1]).integers(2**32))
        epochs_before = self._number - self._first_epoch
        for step in range(stage.steps_per_epoch):
            chosen = examples[step * stage.batch_size : (step + 1) * stage.batch_size]
            progress = (epochs_before + step / stage.steps_per_epoch) / stage.epochs
            for piece in range(pieces):
                yield Batch.of(chosen, team.rank * pieces + piece, team.size * pieces, progress)
