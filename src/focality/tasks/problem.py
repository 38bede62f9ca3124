"""A problem: a prompt, its answer, and the format in which a model is given them."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypedDict

import regex

from focality.errors import InputError
from focality.tasks.answers import Answer, Grader, as_written, canonical
from focality.tasks.grouping import GROUPED_PLAYERS, fewest_players, grouped
from focality.tasks.markup import ends_where_a_reply_begins
from focality.tasks.words import MAX_PLAYERS, NUMBER, OPERATOR_WORDS, Prompt, plain, shorten

if TYPE_CHECKING:
    from focality.tasks.wordings import Origin

REPLY = "The answer is"
_NUMBER = regex.compile(NUMBER)


@dataclass(frozen=True)
class Format:
    """What surrounds a prompt, all of it fixed text, and how finely it is masked."""

    chat: bool = False  # in the tokenizer's chat template
    reply: str = REPLY  # how the reply is begun in a chat; "" leaves it free
    prefix: str = ""
    shots: Sequence["Problem"] = ()  # solved examples that come before the prompt
    digits: bool = False  # each digit is a player
    players: int | None = None  # a prompt with more is grouped into at most so many

    def __post_init__(self) -> None:
        shots = self.shots
        if not isinstance(shots, Sequence) or any(getattr(shot, "answer", None) is None for shot in shots):
            raise InputError("`shots` is a list of Problems that have answers.")
        for name, kind in ("chat", bool), ("reply", str), ("prefix", str), ("digits", bool):
            if not isinstance(getattr(self, name), kind):
                raise InputError(f"`{name}` takes a {kind.__name__}, not {getattr(self, name)!r}.")
        if self.players is not None and (type(self.players) is not int or not 1 <= self.players <= MAX_PLAYERS):
            raise InputError(f"`players` takes a whole number from 1 to {MAX_PLAYERS}, not {self.players!r}.")
        if self.reply != REPLY and not self.chat:
            raise InputError("The start of a reply is only used with the chat format.")
        object.__setattr__(self, "shots", tuple(shots))
        object.__setattr__(self, "reply", self.reply.strip(" "))

    @cached_property
    def digest(self) -> str:
        """A long prefix is the same for many problems, so their keys hold this in its place."""
        shots = [shot.key for shot in self.shots]
        return hashlib.sha256(repr((self.chat, self.reply, self.prefix, shots, self.digits)).encode()).hexdigest()[:16]


class FormatOptions(TypedDict, total=False):
    """Format's fields as keyword arguments."""

    chat: bool
    reply: str
    prefix: str
    shots: Sequence["Problem"]
    digits: bool
    players: int | None


PLAIN = Format()


@dataclass(frozen=True)
class Problem:
    source: str | Prompt  # the prompt, with any [[marks]]
    answer: Answer | None = None
    task: str = "prompts"
    template: str = ""
    fact: str = ""
    operator_words: tuple[str, ...] = OPERATOR_WORDS
    majority: Answer | None = None  # the template's most common answer
    contrast: Answer | None = None  # a wrong answer, for the score `answer_log_odds`
    space: bool | None = None  # whether a space comes before the answer; None follows the usual rule
    format: Format = PLAIN
    origin: "Origin | None" = field(default=None, compare=False, repr=False)  # for one that a template gave

    def __post_init__(self) -> None:
        if not isinstance(self.source, str | Prompt):
            raise InputError(f"A prompt is text, a Prompt or a Problem, not {type(self.source).__name__}.")
        if self.answer is not None and type(self.answer) is not int:
            as_written(self.answer)
        if self.contrast is not None and (self.answer is None or canonical(self.contrast) == canonical(self.answer)):
            raise InputError(f"The contrast of {shorten(self.text)} needs an answer that differs from it.")
        if self.origin and (self.origin.source != self.source or self.answer is None):  # it is a copy, and was edited
            object.__setattr__(self, "origin", None)

    @cached_property
    def text(self) -> str:
        """The prompt without its marks or its format. It names the problem in the tables."""
        return plain(self.source) if isinstance(self.source, str) else self.source.text

    @cached_property
    def by_word(self) -> Prompt:
        """With each word or marked phrase as a player, however many there are."""
        prompt = Prompt.parse(self.source, self.operator_words)
        return prompt.by_digit() if self.format.digits else prompt

    @cached_property
    def prompt(self) -> Prompt:
        """With the players of its exact game: its words, or if those are too many and it helps, groups of them."""
        most = self.format.players or GROUPED_PLAYERS
        if not self._is_long or fewest_players(self.by_word) > most:
            return self.by_word
        return grouped(self.by_word, most)

    @property
    def _is_long(self) -> bool:
        return len(self.by_word.players) > (self.format.players or MAX_PLAYERS)

    @property
    def is_grouped(self) -> bool:
        return self.prompt is not self.by_word

    def require_probeable(self) -> None:
        if not self._is_long or self.is_grouped:
            return
        fewest = fewest_players(self.by_word)
        allow = f"Raise `players` to {fewest} (in analyze.py, --players), join" if fewest <= MAX_PLAYERS else "Join"
        raise InputError(
            f"The prompt {shorten(self.text)} needs {fewest} players, since each number, operator word and mark "
            f"stands alone, and it may have {self.format.players or GROUPED_PLAYERS}. {allow} some with "
            "[[a phrase|operand]], or keep some unmasked with [[a phrase|fixed]]. "
            "For estimates word by word, use --prompt with --budget."
        )

    @cached_property
    def grader(self) -> Grader:
        is_free = not self.format.reply if self.format.chat else ends_where_a_reply_begins(self.text)
        return Grader.of(self.answer, is_free)

    @property
    def key(self) -> tuple[object, ...]:
        """All that decides which tokens a model reads and is asked for."""
        answers = [None if answer is None else as_written(answer) for answer in (self.answer, self.contrast)]
        return self.text, *answers, self.space, self.format.digest

    @property
    def players(self) -> int:
        """How many there are, or 0 if they cannot be told."""
        try:
            return len(self.prompt.players)
        except InputError:
            return 0

    @property
    def obstacle(self) -> str | None:
        """Why it cannot be probed with any model."""
        try:
            self.require_probeable()
        except InputError as error:
            return str(error)
        return None


class Facts:
    """What some problems state. `problem in facts` says whether one of them gives its answer away.

    A problem from a template names its fact, and a table's row may. Any other is taken to share a fact with the
    problems that have its answer and the same numbers in any order, or without numbers, the same text.

    >>> facts = Facts([Problem("3+4=", 7)])
    >>> [problem in facts for problem in (Problem("4 plus 3 is", 7), Problem("4*3=", 12), Problem("4+3="))]
    [True, False, True]
    """

    def __init__(self, problems: Iterable[Problem]) -> None:
        self._named: set[str] = set()
        self._stated: dict[tuple[str, ...], list[Problem]] = {}
        for problem in problems:
            self.add(problem)

    def add(self, problem: Problem) -> None:
        self._named.add(problem.fact)
        self._stated.setdefault(_numbers_or_text(problem), []).append(problem)

    def __contains__(self, problem: Problem) -> bool:
        if not self._stated:
            return False
        if problem.fact and problem.fact in self._named:
            return True
        alike = (
            known for known in self._stated.get(_numbers_or_text(problem), ()) if not (known.fact and problem.fact)
        )
        return any(None in (p.answer, problem.answer) or p.grader.answer == problem.grader.answer for p in alike)


def _numbers_or_text(problem: Problem) -> tuple[str, ...]:
    return tuple(sorted(_NUMBER.findall(problem.text))) or (problem.text,)


Prompts = Iterable[str | Prompt | Problem]


def as_problems(prompts: Prompts, format: Format = PLAIN) -> list[Problem]:
    """Any mix of text, Prompts and Problems. A `format` other than the plain one is given to all of them."""
    if isinstance(prompts, str | Prompt | Problem):
        raise InputError("Give a list of prompts, even for one.")
    problems = [prompt if isinstance(prompt, Problem) else Problem(prompt) for prompt in prompts]
    return problems if format == PLAIN else [replace(problem, format=format) for problem in problems]


def require_unseen(problems: Sequence[Problem]) -> None:
    """For shots that the user has chosen. Only what is certain is refused: a prompt itself, or reordered."""
    for problem in problems:
        for shot in problem.format.shots:
            is_reordered = shot.grader.answer == problem.grader.answer and _signs(shot) == _signs(problem)
            if is_reordered or shot.text == problem.text or (shot.fact and shot.fact == problem.fact):
                raise InputError(f"The shot {shorten(shot.text)} gives away the answer to {shorten(problem.text)}.")


def _signs(problem: Problem) -> list[str]:
    return sorted(regex.findall(r"\w+|\S", problem.text))
