"""The pairs of a problem and a donor that are patched. They follow from the tokenizer, and need no weights."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from focality.errors import InputError
from focality.models.tokens import FIXED, Asked, Encoded, Unprobeable, encode_asked, encode_probed, texts_of
from focality.models.tree import common_length
from focality.probe.effect_settings import NEEDS_A_TEMPLATE
from focality.tasks.problem import Problem
from focality.tasks.wordings import OPERATION, Origin
from focality.tasks.words import shorten

LAST_TOKEN, OTHER_WORDS = "last token", "other words"
VALUES = 4096  # of an operand, that are searched for valid problems
TRIES = 32  # of those problems
NO_DONOR = "No valid problem differs in just this factor, and has as many tokens and another target."


class Word(NamedTuple):
    tokens: list[int]  # their positions
    text: str  # for an operand, its name
    place: str  # what it has in common with words of other templates


class Pair(NamedTuple):
    problem: Problem
    factor: str
    donor: str
    own: Asked
    other: Asked
    words: list[Word]

    @property
    def positions(self) -> range:
        """Those that can have an effect: before them, the donor's activations are the problem's own."""
        return range(common_length(self.own.ids, self.other.ids), len(self.own.ids))

    def nodes(self, taps: int) -> int:
        """For one layer. Each patched token is run with those after it."""
        return len(self.positions) + taps * sum(range(len(self.positions) + 1))


class NoPair(NamedTuple):
    problem: Problem
    factor: str | None
    reason: str


def find_pairs(tokenizer: Any, problems: Sequence[Problem]) -> list[Pair | NoPair]:
    """For each problem, one for each of its factors."""
    if not problems:
        raise InputError("There are no prompts to patch.")
    pairs: list[Pair | NoPair] = []
    for problem, encoded in zip(problems, encode_probed(tokenizer, problems, by_word=True), strict=True):
        if not problem.origin:
            pairs.append(NoPair(problem, None, NEEDS_A_TEMPLATE))
        elif isinstance(encoded, Unprobeable):
            pairs.append(NoPair(problem, None, encoded.reason))
        else:
            pairs += _pairs_of(tokenizer, problem, problem.origin, encoded)
    if not any(isinstance(pair, Pair) for pair in pairs):
        why = next((pair.reason for pair in pairs if isinstance(pair, NoPair)), "Its wording has no other problem.")
        raise InputError(f"No prompt can be patched. The first is {shorten(problems[0].text)}. {why}")
    return pairs


def _pairs_of(tokenizer: Any, problem: Problem, origin: Origin, encoded: Encoded) -> Iterator[Pair | NoPair]:
    [own], words = encode_asked(tokenizer, [problem]), _words(tokenizer, problem, origin, encoded)
    for column, factor in origin.wording.factors.items():
        donors = _neighbours(problem, origin, column)
        for donor, other in zip(donors, encode_asked(tokenizer, donors), strict=True):
            lines_up = (len(other.ids), other.spaces) == (len(own.ids), own.spaces)
            if lines_up and other.target != own.target and other.ids != own.ids:
                yield Pair(problem, factor, donor.text, own, other, words)
                break
        else:
            yield NoPair(problem, factor, NO_DONOR)


def _neighbours(problem: Problem, origin: Origin, column: int) -> list[Problem]:
    """Valid problems that differ in this column alone, in an order that the problem seeds."""
    wording, rng = origin.wording, np.random.default_rng([zlib.crc32(problem.text.encode()), column])
    if column == OPERATION:
        values = rng.permutation(np.flatnonzero(np.array(wording.operations) != origin.operation))
    else:
        least, most = wording.task.held_out_operands
        values = least + rng.choice(most - least + 1, min(VALUES, most - least + 1), replace=False)
    points = np.tile(origin.point, (len(values), 1))
    points[:, column] = values
    others = ((point, answer) for point, answer in wording.solved(points) if answer != problem.answer)
    return [wording.problem(point, answer, problem) for point, answer in islice(others, TRIES)]


def _words(tokenizer: Any, problem: Problem, origin: Origin, encoded: Encoded) -> list[Word]:
    """The players, the stretches of fixed text, and the last token."""
    prompt, operand_at, last = problem.by_word, origin.operand_at(), len(encoded.ids) - 1
    words: list[Word] = []
    for owner, run in groupby(range(last), encoded.owners.__getitem__):
        tokens = list(run)
        if owner == FIXED:
            [text] = texts_of(tokenizer, [[encoded.ids[token] for token in tokens]])
            words.append(Word(tokens, text.strip(" "), OTHER_WORDS))
            continue
        player = prompt.players[owner]
        if names := dict.fromkeys(operand_at[i] for i in range(player.start, player.end) if i in operand_at):
            words.append(Word(tokens, " ".join(names), " ".join(names)))
        else:
            words.append(Word(tokens, prompt.words[owner], "operator" if player.role == "operator" else OTHER_WORDS))
    return [*words, Word([last], LAST_TOKEN, LAST_TOKEN)]
