"""The processes that share one piece of work."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Self

from torch import distributed

from focality.journal import Arrays, Journal

PATIENCE = timedelta(hours=6)  # for each other: the first may be loading, checking or drawing for a long time
SHORT_ROUND = 1.0  # seconds; in shorter rounds, exchanging the results would take a noticeable share


@dataclass(frozen=True)
class Team:
    """This process's place among them. The default is to work alone."""

    rank: int = 0
    size: int = 1

    @classmethod
    def everyone(cls) -> Self:
        return cls(distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else cls()

    def share[T](self, items: Sequence[T]) -> Sequence[T]:
        """This process's items. None is repeated to even out the shares."""
        return items[self.rank :: self.size]

    def from_first[T](self, compute: Callable[[], T]) -> T:
        """What the first process computes, for every process."""
        box: list = [compute() if self.rank == 0 else None]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def gather[T](self, mine: T) -> list[T]:
        """Every process's value, for every process."""
        values = [mine] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, mine)
        return values

    def map[T](
        self, compute: Callable[[T], Arrays], pieces: Mapping[str, T], journal: Journal
    ) -> Iterator[tuple[T, Arrays]]:
        """Each piece with its result, for every process. Those in the first one's journal are not computed."""
        noted = set(self.from_first(lambda: [name for name in pieces if journal.has(name)]))
        waiting = []
        for name, piece in pieces.items():
            if name in noted and (result := self.from_first(partial(journal.get, name))):
                yield piece, result
            else:
                waiting.append(name)

        done, round_size = 0, self.size
        while names := waiting[done : done + round_size]:
            start = time.monotonic()
            mine = {name: compute(pieces[name]) for name in self.share(names)}
            shares, seconds = zip(*self.gather((mine, time.monotonic() - start)), strict=True)
            for share in shares:
                for name, result in share.items():
                    journal.put(name, result)
                    yield pieces[name], result
            done += len(names)
            if self.size > 1 and max(seconds) < SHORT_ROUND:
                round_size = min(2 * round_size, 16 * self.size)  # which bounds the memory
