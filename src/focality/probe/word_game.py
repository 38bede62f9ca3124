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
Compute = Callable[[CheckedModel, Problem, Sequence[int]], np.ndarray]  # gives [layers, subsets]


class KnownScores:
    """The scores of prompts' subsets at all layers, which hold for as long as the model stays as it is."""

    def __init__(self, model: nn.Module, row: list[int], compute: Compute) -> None:
        """What the model gives for this `row` tells if it has changed, be it in a weight, an adapter or a hook."""
        self._model, self._row, self._compute = model, row, compute
        self._checked = CheckedModel(model)
        self._reading = self._checked.own_reading(row)
        self._scores: dict[Problem, dict[int, np.ndarray]] = {}

    def is_current(self) -> bool:
        now = CheckedModel(self._model).own_reading(self._row)
        is_in_place = all(now[site].device == then.device for site, then in self._reading.items())
        return is_in_place and max(distances(now, self._reading).values()) <= _ROUNDING

    def __call__(self, problem: Problem, subsets: Sequence[int]) -> np.ndarray:
        """[subsets, layers]."""
        known = self._scores.setdefault(problem, {})
        if new := list(set(subsets) - known.keys()):
            if not self.is_current():
                raise InputError("The model has changed since this game was made. Call probe.game again.")
            known.update(zip(new, self._compute(self._checked, problem, new).T, strict=True))
        return np.stack([known[subset] for subset in subsets])


class WordGame(shapiq.Game):
    """Each word is a player, under its label. The empty coalition's score is 0."""

    def __init__(self, problem: Problem, layer: int, scores: KnownScores) -> None:
        self.labels, self.roles = labels_of(problem.by_word.words), problem.by_word.roles
        self.layer, self._problem, self._scores = layer, problem, scores
        super().__init__(len(self.labels), normalize=False, player_names=list(self.labels))

    def value_function(self, coalitions: np.ndarray) -> np.ndarray:
        return self._scores(self._problem, as_subsets(coalitions, self._problem))[:, self.layer - 1]
