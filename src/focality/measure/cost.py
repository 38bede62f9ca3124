"""What a job costs in time and memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from focality.games.focality import SHUFFLES, TYPES
from focality.models.families import family_of
from focality.models.hardware import matmul_rate, require_memory
from focality.probe.plan import Plan

_KEPT_BYTES = 2 * len(TYPES) * SHUFFLES  # of a prompt and layer: its shuffles in float16, the largest part
_ROW_BYTES = 64  # of a row of the focality table, with the profiles that it is made from


class Cost(NamedTuple):
    """In nodes: tokens that pass through the model."""

    answering: int
    probing: int
    arithmetic: str

    @property
    def nodes(self) -> int:
        return self.answering + self.probing

    def seconds(self, model: Any, accelerator: str, devices: int = 1, nodes: int = 1) -> float:
        """With so many `devices` on each of so many machines. The model's weights need no values."""
        work = self.answering + self.probing * (2 if self.arithmetic == "float64" else 1)
        sharing = nodes * (devices if accelerator == "cuda" else 1)  # processes on one CPU share its cores
        return forward_seconds(work / sharing, model, accelerator)


def forward_seconds(nodes: float, model: Any, accelerator: str) -> float:
    """A node takes two operations for each weight in the blocks, at about three quarters of the best rate."""
    blocks = model.base_model.get_submodule(family_of(model.config).blocks)
    weights = sum(weight.numel() for weight in blocks.parameters())
    return 2 * nodes * weights / (0.75 * matmul_rate(accelerator))


def require_room(plans: Sequence[Plan]) -> None:
    """One group's scores are in memory at a time, with working copies of one game's. All prompts' tables stay."""
    scores = tables = 0
    for plan in plans:
        largest_game = 2 ** max(len(prompt.players) for prompt in plan.prompts)
        scores = max(scores, 8 * plan.columns * (max(group.cells for group in plan.groups) + 2 * largest_game))
        rows = sum(len(TYPES) + len(prompt.players) for prompt in plan.prompts)
        tables += plan.columns * (_ROW_BYTES * rows + 2 * _KEPT_BYTES * len(plan.prompts))
    advice = (
        "Probe fewer prompts." if tables > scores else "Join words into [[phrases]], so that there are fewer players."
    )
    require_memory(scores + tables, "The probe's scores and tables", advice)
