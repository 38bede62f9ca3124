"""A run folder of the paper's size, filled with random games: 30 epochs, 24 layers and 625 prompts."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import work
from focality import Interactions, Method, load_task
from focality.games.answer_effects import EFFECT_GROUPS
from focality.runs.about import About, StageSpan
from focality.runs.folder import RunFolder
from focality.runs.schedule import Moment
from focality.runs.tables import (
    ProbedPrompt,
    Tables,
    accuracy_table,
    controls_table,
    effects_table,
    focality_table,
    samples_table,
)
from focality.tasks.answers import Continuation
from focality.tasks.sampling import Sampler

LAYERS = 24
STAGES = [{"name": "one", "epochs": 10, "batch_size": 16}, {"name": "two", "epochs": 20, "batch_size": 32}]


class PaperRun:
    def __init__(self, path: Path, every_n_steps: int | None = None) -> None:
        self.folder, self.problems, self._rng = RunFolder(path), work.one() + work.two(), np.random.default_rng(0)
        self.about = About(
            model="random",
            revision=None,
            method=Method(),
            mask_token="_",
            layers=LAYERS,
            first_layer_is_blind=False,
            stages=(
                StageSpan(name="one", mix={"one": 1}, start=0, end=10),
                StageSpan(name="two", mix={"two": 1}, start=10, end=30),
            ),
            settings={"seed": 0, "curriculum": {"stages": STAGES}, "probe": {"every_n_steps": every_n_steps}},
        )
        sample = Sampler(self.problems)
        self.samples = samples_table({"one": sample(load_task("one"), 3500), "two": sample(load_task("two"), 29000)})
        self.moments = self.about.schedule(self.samples).moments(every_n_steps)
        self._facts = set(self.samples["fact"])
        self.folder.write_about(self.about)
        self.folder.write_samples(self.samples)

    @cached_property
    def games(self) -> list[Interactions]:
        prompts = [problem.prompt for problem in self.problems]
        return [Interactions(p.words, p.roles, self._rng.random((1 << len(p.words), LAYERS)).T) for p in prompts]

    def tables(self) -> Tables:
        """From the scores, as a measurement makes them."""
        probed = self.problems, [ProbedPrompt(game.profile(), " ".join(game.words)) for game in self.games], Method()
        return Tables(self._answers(), focality_table(*probed), controls_table(*probed), effects=self._effects())

    def fill(self, moments: Sequence[Moment]) -> None:
        """The measurements differ by noise, so that nothing compresses unfairly."""
        made = self.tables()
        for moment in moments:
            noisy = made.focality["value"] * self._rng.uniform(0.5, 1.5, len(made.focality))
            tables = Tables(self._answers(), made.focality.assign(value=noisy), made.controls, effects=self._effects())
            tables.at(moment).write(self.folder.measurement(moment.step), self.about.wandb_id)

    def _effects(self) -> pd.DataFrame:
        return effects_table(self.problems, self._rng.random((len(self.problems), LAYERS, len(EFFECT_GROUPS))))

    def _answers(self) -> pd.DataFrame:
        written = [Continuation(p.text, f" {p.answer + self._rng.integers(2)}") for p in self.problems]
        return accuracy_table(self.problems, written, self._facts)
