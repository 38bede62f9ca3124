"""The processes that share one piece of work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Self, TypeVar

from torch import distributed

T = TypeVar("T")
PATIENCE = timedelta(hours=6)  # for each other: on a CPU, shares of a probe can end more than 30 minutes apart


@dataclass(frozen=True)
class Team:
    """This process's place among them. The default is to work alone."""

    rank: int = 0
    size: int = 1

    @classmethod
    def everyone(cls) -> Self:
        return cls(distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else cls()

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This process's items. None is repeated to even out the shares."""
        return items[self.rank :: self.size]

    def merge(self, mine: Mapping[int, T]) -> dict[int, T]:
        """Every process's results, for every process."""
        parts: list[Mapping[int, T]] = [mine] * self.size
        if self.size > 1:
            distributed.all_gather_object(parts, mine)
        return {key: value for part in parts for key, value in part.items()}
