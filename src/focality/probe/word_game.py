"""One layer of a prompt as a game for shapiq. The layers of a prompt share the scores that have been computed."""

from collections.abc import Callable, Sequence

import numpy as np
import shapiq
from torch import nn

from focality.errors import InputError
from focality.games.naming import labels_of
from focality.models.check import CheckedModel
from focality.models.comparison import distances
from focality.probe.coalitions import as_subsets
from focality.tasks.problem import Problem

_ROUNDING = 1e-6  # by which two runs of one model can differ on a GPU


class KnownScores:
    """The scores of one prompt's subsets at all layers, which hold for as long as the model stays as it is."""

    def __init__(self, model: nn.Module, rows: list[list[int]], compute: Callable[[Sequence[int]], np.ndarray]) -> None:
        """What the model gives for these `rows` tells if it has changed, be it in a weight, an adapter or a hook."""
        self._model, self._rows, self._compute = model, rows, compute
        self._reading = CheckedModel(model).own_reading(rows)
        self._scores: dict[int, np.ndarray] = {}

    def is_current(self) -> bool:
        return max(distances(CheckedModel(self._model).own_reading(self._rows), self._reading).values()) <= _ROUNDING

    def __call__(self, subsets: Sequence[int], layer: int) -> np.ndarray:
        if new := list(set(subsets) - self._scores.keys()):
            if not self.is_current():
                raise InputError("The model has changed since this game was made. Call probe.game again.")
            self._scores.update(zip(new, self._compute(new).T, strict=True))
        return np.array([self._scores[subset][layer - 1] for subset in subsets])


class WordGame(shapiq.Game):
    """Each word is a player, under its label. The empty coalition's score is 0."""

    def __init__(self, problem: Problem, layer: int, scores: KnownScores) -> None:
        self.labels, self.roles = labels_of(problem.by_word.words), problem.by_word.roles
        self.layer, self._problem, self._scores = layer, problem, scores
        super().__init__(len(self.labels), normalize=False, player_names=list(self.labels))

    def value_function(self, coalitions: np.ndarray) -> np.ndarray:
        return self._scores(as_subsets(coalitions, self._problem), self.layer)
