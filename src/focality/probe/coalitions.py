"""The scores of chosen coalitions of one prompt's words, however many words there are."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from focality.errors import InputError, blaming
from focality.journal import Journal
from focality.models.comparison import Work
from focality.models.forward_pass import ForwardPass
from focality.models.kernels import full_precision
from focality.models.tokens import Encoded
from focality.probe.method import Method
from focality.probe.plan import MAX_ROW_TOKENS, Group
from focality.probe.rows import Rows
from focality.probe.scoring_pass import Scored, ScoringPass
from focality.tasks.problem import Problem
from focality.tasks.words import shorten
from focality.team import Team


def as_subsets(kept: ArrayLike, problem: Problem) -> list[int]:
    """[rows, words] to an integer for each row, whose bit i is word i. Python's integers have no limit of 64 bits."""
    words = len(problem.by_word.players)
    with blaming("The coalitions differ in their length", ValueError):
        kept = np.asarray(kept)
    if kept.ndim != 2 or kept.shape[1] != words:
        raise InputError(
            f"The prompt {shorten(problem.text)} has {words} words, so coalitions have the shape [rows, {words}], "
            f"not {list(kept.shape)}."
        )
    if not np.isin(kept, (0, 1)).all():
        raise InputError("A coalition holds True for each word that is kept, and False for each that is masked.")
    packed = np.packbits(kept.astype(bool), 1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in packed]


class Coalitions:
    """Some subsets of a prompt's words, as one prefix tree. The empty and the full one are run in any case."""

    def __init__(self, problem: Problem, encoded: Encoded, mask: int, subsets: Sequence[int]) -> None:
        self.problem, self.encoded, self._mask = problem, encoded, mask
        distinct = sorted({0, *subsets, encoded.subsets - 1})
        stem = Group.of(encoded).stem
        if (tokens := len(distinct) * (len(encoded.ids) - stem)) > MAX_ROW_TOKENS:
            raise InputError(
                f"{len(distinct):,} coalitions of {shorten(problem.text)} have {tokens:,} tokens, and the limit is "
                f"{MAX_ROW_TOKENS:,}. Ask for fewer at a time."
            )
        self.count = len(distinct)
        cell_of = {subset: cell for cell, subset in enumerate(distinct)}
        self._cells = [cell_of[subset] for subset in subsets]
        self._name = f"coalitions {zlib.crc32(b''.join(map(str.encode, map(hex, distinct))))}"
        self.rows = Rows([encoded], mask, stem, [np.array(distinct, object)])

    @property
    def nodes(self) -> int:
        return self.rows.nodes + len(self.rows.stem)

    @property
    def work(self) -> Work:
        return Work("The probe", [self.encoded.ids], self.nodes, lambda: self.rows.tokens / self.nodes, self._mask)

    def scored(
        self, forward: ForwardPass, method: Method, team: Team, journal: Journal, advance: Callable[[float], None]
    ) -> Scored:
        """Its scores are [layers, subsets], in the order that was given. `advance` gets nodes."""
        with full_precision(forward.device):
            scoring = ScoringPass(forward, self.rows, [method])
            [[found]] = scoring.run(team, journal, self._name, lambda share: advance(share * self.nodes))
        found.require_finite(self.problem.text)
        return found._replace(scores=found.scores[:, self._cells])
