"""Accuracy and focality as torchmetrics metrics, which sum across processes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from focality.errors import InputError
from focality.games.focality import BANDS, BandSums, Profile
from focality.games.interactions import Interactions
from focality.games.roles import ORDER_SUMMARIES, TYPES
from focality.tasks.answers import Answer, Grader
from focality.tasks.problem import Problem


class Accuracy(Metric):
    """The share of continuations that give the answer. A Problem also says whether its reply is a free one.

    >>> float(Accuracy()([" 8.", " 12"], [8, 1]))
    0.5
    """

    full_state_update = False
    higher_is_better = True
    right: Tensor
    total: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("right", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("total", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, continuations: Sequence[str], answers: Sequence[Answer | Problem]) -> None:
        graders = [answer.grader if isinstance(answer, Problem) else Grader.of(answer) for answer in answers]
        self.right += sum(bool(grader.is_correct(text)) for text, grader in zip(continuations, graders, strict=True))
        self.total += len(answers)

    def compute(self) -> Tensor:
        return self.right.double() / self.total


class Focality(Metric):
    """R of each type and low- and high-order κ, for early, middle and late layers, averaged over prompts.

    `compute` gives a dict with keys such as "late/operand_operator". Means skip NaN. Prompts with roles of
    their own need their `types`.
    """

    full_state_update = False
    sums: Tensor
    counts: Tensor

    def __init__(self, skip_first_layer: bool = False, types: Sequence[str] = TYPES, **options: Any) -> None:
        super().__init__(**options)
        self.skip_first_layer, self.groups = skip_first_layer, [*types, *ORDER_SUMMARIES]
        for name in "sums", "counts":
            self.add_state(name, torch.zeros(len(BANDS), len(self.groups), dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, games: Sequence[Interactions | Profile]) -> None:
        for game in games:
            values = (game if isinstance(game, Profile) else game.strengths).summaries()  # [layers, groups]
            if not set(game.types) <= set(self.groups):
                raise InputError(f"This prompt has roles of its own, so it needs Focality(types={game.types}).")
            own = [self.groups.index(name) for name in (*game.types, *ORDER_SUMMARIES)]
            if self.skip_first_layer:
                values[0] = np.nan
            bands = torch.from_numpy(BandSums.of(values).means())
            self.sums[:, own] += bands.nan_to_num().to(self.device)
            self.counts[:, own] += ~bands.isnan().to(self.device)

    def compute(self) -> dict[str, Tensor]:
        means = self.sums / self.counts
        return {f"{band}/{name}": means[i, j] for i, band in enumerate(BANDS) for j, name in enumerate(self.groups)}
