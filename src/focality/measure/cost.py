"""What a job costs in time and memory."""

from collections.abc import Sequence
from typing import NamedTuple

from focality.games.focality import SHUFFLES
from focality.games.roles import Typology
from focality.models.hardware import matmul_rate, require_memory
from focality.models.parts import Parts
from focality.models.tokens import Encoded
from focality.probe.method import Method
from focality.probe.plan import Plan
from focality.runs import raw_games
from focality.runs.readings import not_probed_notice

_KEPT_BYTES = 2 * SHUFFLES  # of a prompt, layer and type: its shuffles in float16, the largest part
_ROW_BYTES = 72  # of a row of the focality table, with the profiles that it is made from
_GAME_COPIES = 4  # that are in memory as kept games are packed and written


class Cost(NamedTuple):
    answering: int  # in nodes: tokens that pass through the model
    probing: int
    effects: int
    patching: int
    head_rows: int  # features that the probe puts through the whole head
    game_bytes: int  # of the scores that are kept, if any are
    arithmetic: str
    left_out: Sequence[str]  # for each prompt that cannot be probed, the reason

    @property
    def nodes(self) -> int:
        return self.answering + self.probing + self.effects + self.patching

    def seconds(self, parts: Parts, accelerator: str, devices: int = 1, nodes: int = 1) -> float:
        """With so many `devices` on each of so many machines."""
        head = self.head_rows * parts.head_weights / parts.block_weights  # in nodes
        work = self.answering + (self.nodes - self.answering + head) * (2 if self.arithmetic == "float64" else 1)
        sharing = nodes * (devices if accelerator == "cuda" else 1)  # processes on one CPU share its cores
        return forward_seconds(work / sharing, parts, accelerator)

    def notices(self) -> list[str]:
        return [not_probed_notice(len(self.left_out), self.left_out[0])] if self.left_out else []


def head_rows(prompt: Encoded, subsets: int, methods: Sequence[Method], layers: int) -> int:
    """At most, for so many subsets of the prompt. A contrast needs only two of the head's outputs."""
    scores = {method.score for method in methods}
    lens = layers if prompt.contrast is None and "answer_log_odds" in scores else 0
    return subsets * (lens + ("log_odds" in scores))


def forward_seconds(nodes: float, parts: Parts, accelerator: str) -> float:
    """A node takes two operations for each weight in the blocks, at about three quarters of the best rate."""
    return 2 * nodes * parts.block_weights / (0.75 * matmul_rate(accelerator))


def bytes_of_games(plan: Plan) -> int:
    return raw_games.BYTES * plan.columns * sum(prompt.subsets for prompt in plan.encoded.values())


def require_room(plans: Sequence[Plan], game_bytes: int = 0) -> None:
    """One group's scores are in memory at a time, with working copies of one game's. All prompts' tables stay."""
    scores = tables = 0
    for plan in plans:
        largest_game = max(prompt.subsets for prompt in plan.encoded.values())
        scores = max(scores, 8 * plan.columns * (max(group.cells for group in plan.groups) + 2 * largest_game))
        types = sum(len(Typology.of(problem.prompt.roles).types) for problem in plan.problems)
        rows = types + sum(problem.players for problem in plan.problems)
        tables += plan.columns * (_ROW_BYTES * rows + 2 * _KEPT_BYTES * types)
    advice = (
        "Probe fewer prompts." if tables > scores else "Join words into [[phrases]], so that there are fewer players."
    )
    require_memory(scores + tables, "The probe's scores and tables", advice)
    require_memory(scores + tables + _GAME_COPIES * game_bytes, "The games that are kept", "Probe fewer prompts.")
