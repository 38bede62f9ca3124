"""Which prompts are probed together. A plan depends on the prompts alone, so every epoch reuses it.

The scores of all prompts may not fit in memory at once. So the prompts are sorted by their tokens, which puts those
that share the most side by side, and cut into groups of bounded size. Each group is one prefix tree.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from focality.errors import InputError
from focality.models.comparison import Work
from focality.models.tokens import FIXED, Encoded
from focality.models.tree import LONG_STEM, common_length
from focality.probe.rows import Rows
from focality.tasks.problem import Problem
from focality.tasks.words import shorten

MAX_SCORE_BYTES = 2**30  # of a group, unless it is a single prompt
MAX_CELLS = 2**22  # the paper's 625 prompts have 3.6 million
MAX_PROMPTS = 1024  # each has features to keep until its group is done
MAX_ROW_TOKENS = 2**27  # of a group's rows as they are stored, unless it is a single prompt
MAX_PROMPT_TOKENS = 2**29  # the same for a single prompt


@dataclass(frozen=True)
class Group:
    """Some prompts, and the sizes that decide whether another may join them."""

    cells: int  # one for each subset of each prompt
    tokens: int  # in all their masked rows
    longest: int
    shared: Sequence[int]  # the fixed text that all of them begin with
    longest_fixed: int  # the most fixed text that any of them begins with

    @classmethod
    def of(cls, prompt: Encoded) -> "Group":
        fixed = next(i for i, owner in enumerate(prompt.owners) if owner != FIXED)
        return cls(prompt.subsets, prompt.subsets * len(prompt.ids), len(prompt.ids), prompt.ids[:fixed], fixed)

    def __add__(self, other: "Group") -> "Group":
        return Group(
            self.cells + other.cells,
            self.tokens + other.tokens,
            max(self.longest, other.longest),
            self.shared[: common_length(self.shared, other.shared)],
            max(self.longest_fixed, other.longest_fixed),
        )

    @property
    def stem(self) -> int:
        """How many tokens are stored and run once, ahead of the rows. A short start is cheaper left in them."""
        return len(self.shared) if len(self.shared) >= LONG_STEM else 0

    @property
    def stored_tokens(self) -> int:
        return self.cells * (self.longest - self.stem)

    @property
    def is_wasteful(self) -> bool:
        """Whether many rows would be padded to one long prompt, or would each hold a copy of a long fixed text."""
        padding = self.cells * self.longest - self.tokens
        copies = self.cells * (self.longest_fixed - self.stem - LONG_STEM)
        return padding > self.stored_tokens / 2 + 2**21 or copies > 2**16


class Plan:
    def __init__(
        self,
        problems: list[Problem],
        encoded: Mapping[int, Encoded],
        left_out: Mapping[int, str],
        mask: int,
        layers: int,
        columns: int,
    ) -> None:
        """Each problem's index is in `encoded`, or in `left_out` with the reason.

        `layers` is the model's. `columns` is the number of scores of each subset: one for each layer of each method.
        """
        self.problems, self.encoded, self.left_out, self.columns = problems, encoded, left_out, columns
        self._mask, self.layers = mask, layers
        self.members: list[list[int]] = []  # for each group, the indices of its prompts
        self.groups: list[Group] = []
        self._latest: tuple[int, Rows] | None = None
        max_cells = min(MAX_CELLS, MAX_SCORE_BYTES // (8 * columns))
        for index in sorted(encoded, key=lambda index: encoded[index].ids):
            self._add(index, max_cells)
        for members in self.members:
            members.sort()

    def require_complete(self) -> None:
        if self.left_out:
            raise InputError(next(iter(self.left_out.values())))

    def _add(self, index: int, max_cells: int) -> None:
        alone = Group.of(self.encoded[index])
        if alone.stored_tokens > MAX_PROMPT_TOKENS:
            raise InputError(
                f"The prompt {shorten(self.problems[index].text)} has {alone.cells:,} masked rows of "
                f"{alone.longest - alone.stem:,} tokens from its first player on, and the limit is "
                f"{MAX_PROMPT_TOKENS:,} tokens in all. Use fewer players, or put the fixed text before them."
            )
        if self.groups and len(self.members[-1]) < MAX_PROMPTS:
            joined = self.groups[-1] + alone
            if joined.cells <= max_cells and joined.stored_tokens <= MAX_ROW_TOKENS and not joined.is_wasteful:
                self.groups[-1] = joined
                self.members[-1].append(index)
                return
        self.groups.append(alone)
        self.members.append([index])

    def rows(self, group: int) -> Rows:
        """Only the latest group's rows are kept."""
        if self._latest is None or self._latest[0] != group:
            self._latest = None  # frees them before the next are made
            prompts = [self.encoded[index] for index in self.members[group]]
            self._latest = group, Rows(prompts, self._mask, self.groups[group].stem)
        return self._latest[1]

    def some_rows(self, group: int, prompts: Sequence[int], subsets: Sequence[np.ndarray] = ()) -> Rows:
        """Of some of a group's prompts, counted within it."""
        encoded = [self.encoded[self.members[group][i]] for i in prompts]
        return Rows(encoded, self._mask, self.groups[group].stem, subsets)

    @property
    def work(self) -> Work:
        rows = [prompt.ids for prompt in self.encoded.values()]
        return Work(
            "The probe",
            rows,
            sum(self.unshared_nodes),
            lambda: self.rows(0).tokens / (self.rows(0).nodes + self.groups[0].stem),
            self._mask,
        )

    @property
    def tokens(self) -> int:
        """The cost of running every masked row by itself."""
        return sum(group.tokens for group in self.groups)

    @cached_property
    def nodes(self) -> int:
        """The probe's cost. It takes a second or two for each group."""
        return self._stem_nodes + sum(self.rows(group).nodes for group in range(len(self.groups)))

    @cached_property
    def estimated_nodes(self) -> int:
        """Exact for one group. Further groups are taken to share as much among their prompts as the largest."""
        if not self.groups:
            return 0
        largest = max(range(len(self.groups)), key=self.unshared_nodes.__getitem__)
        rows = self.rows(largest).nodes * sum(self.unshared_nodes) // self.unshared_nodes[largest]
        return self._stem_nodes + rows

    @cached_property
    def unshared_nodes(self) -> list[int]:
        """For each group, the nodes after its stem if each of its prompts had a tree of its own."""
        return [
            sum(sum(_nodes_by_position(self.encoded[index])) - group.stem for index in members)
            for members, group in zip(self.members, self.groups, strict=True)
        ]

    @property
    def _stem_nodes(self) -> int:
        """Groups with the same stem come one after another, and it is run for the first."""
        return sum(map(len, {tuple(group.shared) for group in self.groups if group.stem}))


def _nodes_by_position(prompt: Encoded) -> Iterator[int]:
    """Each player that has begun doubles the number of distinct prefixes."""
    begun: set[int] = set()
    for owner in prompt.owners:
        if owner != FIXED:
            begun.add(owner)
        yield 1 << len(begun)
