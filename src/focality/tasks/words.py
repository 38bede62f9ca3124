"""Finding the players of a prompt, and their roles."""

import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import regex

from focality.errors import InputError, blaming
from focality.games.roles import CONTEXT, Typology
from focality.tasks.markup import MARKUP

MAX_PLAYERS = 20
OPERATOR_WORDS = ("plus", "minus", "times", "over", "sum", "difference", "product", "ratio", "divided", "multiply")

THOUSANDS = r"[,'’\u202f\u2009]"  # a comma, the Swiss apostrophe, or typesetting's narrow spaces
NUMBER = rf"(?:\d{{1,3}}(?:{THOUSANDS}\d{{3}})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"  # scripts without spaces
_SPACED = regex.compile(r"(?<![\d.,])\d{1,3}(?: \d{3})+(?!\d)")
_LETTERS = r"\p{L}[\p{L}\p{M}\p{No}\u00ad\u200c\u200d]*"  # m² is one word
_TAIL = rf"(?:['’\-‐‑]{_LETTERS}|(?<=\p{{L}}\p{{L}})[\-‐‑]\d+)*"  # twenty-one, Tom's, GPT-2
_WORD = regex.compile(
    rf"""
      (?P<markup>{MARKUP.pattern})
    | (?P<context>\d+(?:(?:st|nd|rd|th)\b|[\-‐‑](?=\p{{L}}\p{{L}}){_LETTERS}){_TAIL})  # 2nd, 3-digit
    | (?P<operand>(?:\d+[ ]?)?[¼-¾⅐-⅞] | {NUMBER} | [⁰¹²³⁴-⁹]+)
    | (?P<operator>\*\* | [-+−*/×÷＋－＊／∗∕⁄⋅·✕✖➕➖➗^]
        | (?<=[\d)]\s*)[xX‐‑‒–—](?=\s*[\d(]))  # x, and autocorrect's dashes, between numbers
    | (?P<word>{_LETTERS}{_TAIL})
    """,
    regex.VERBOSE,
)
_MARKED = regex.compile(  # a phrase may hold markup, and a pair of single brackets
    rf"\[\[ (?P<phrase> (?> {MARKUP.pattern} | [^\[\]|] | \[[^\[\]]*\] )* ) (?: \| (?P<role>[^\[\]|]*) )? \]\]",
    regex.VERBOSE,
)
_IS_UNSPACED = regex.compile(f"[{UNSPACED}]")
_EDGE_SPACES = regex.compile(r"\A[^\S\r\n]+|[^\S\r\n]+\Z")


class Player(NamedTuple):
    start: int
    end: int
    role: str

    @property
    def parts(self) -> tuple["Player", ...]:
        return (self,)


class Phrase(NamedTuple):
    """Context words that have been grouped into one player. What stands between them is not masked with them."""

    parts: tuple[Player, ...]
    label: str
    role: str = CONTEXT

    @property
    def start(self) -> int:
        return self.parts[0].start

    @property
    def end(self) -> int:
        return self.parts[-1].end


@dataclass(frozen=True)
class Prompt:
    """The text that the model reads, and the stretches of it that are masked as one."""

    text: str
    players: tuple[Player | Phrase, ...]
    marked: frozenset[int] = field(default=frozenset(), repr=False)  # where each marked player starts

    @cached_property
    def words(self) -> tuple[str, ...]:
        return tuple(p.label if isinstance(p, Phrase) else self.text[p.start : p.end] for p in self.players)

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(player.role for player in self.players)

    @classmethod
    def parse(cls, source: "str | Self", operator_words: Collection[str] = OPERATOR_WORDS) -> Self:
        """Each word is a player. `[[a phrase]]` is one, `[[a phrase|role]]` names its role, and
        `[[a phrase|fixed]]` is never masked.

        >>> Prompt.parse("What is 1,000×2.5?").words
        ('What', 'is', '1,000', '×', '2.5')
        >>> prompt = Prompt.parse("[[Tom has|fixed]] [[5 apples]] and [[eats|operator]] 2")
        >>> prompt.words, prompt.roles
        (('5 apples', 'and', 'eats', '2'), ('operand', 'context', 'operator', 'operand'))
        """
        if not isinstance(source, str):
            return source
        text, phrases = _unmark(source)
        operators = {_fold(word) for word in operator_words}
        players: list[Player] = []
        done = 0
        for start, end, role in phrases:
            players += _unmarked_words(text, done, start, operators)
            if role != "fixed":
                players.append(Player(start, end, role or _phrase_role(text, start, end, operators)))
            done = end
        players += _unmarked_words(text, done, len(text), operators)
        if not players:
            raise InputError(f"The prompt {shorten(source)} has no words to probe.")
        with blaming(f"In {shorten(source)}", InputError):
            Typology.of(player.role for player in players)
        return cls(text, tuple(players), frozenset(phrase.start for phrase in phrases))

    def by_digit(self) -> Self:
        """With each digit of a number as a player, in that number's role.

        >>> Prompt.parse("2.5+[[31|second]]").by_digit().words
        ('2', '5', '+', '3', '1')
        """
        players, marked = list[Player | Phrase](), set(self.marked)
        for player, word in zip(self.players, self.words, strict=True):
            if regex.fullmatch(rf"{NUMBER}|\d+(?: \d{{3}})+", word):
                digits = [i for i in range(player.start, player.end) if self.text[i].isdigit()]
                players += [Player(i, i + 1, player.role) for i in digits]
                marked.update(digits if player.start in self.marked else ())
            else:
                players.append(player)
        return type(self)(self.text, tuple(players), frozenset(marked))


def plain(source: str) -> str:
    """The text without its marks."""
    return _unmark(source)[0]


def has_number(text: str) -> bool:
    """Whether a number in digits is among its words."""
    return any(match.lastgroup == "operand" for match in _WORD.finditer(text))


def shorten(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")


def _unmark(source: str) -> tuple[str, list[Player]]:
    # Editors and spreadsheets make these swaps unasked, and they would change the tokens.
    source = unicodedata.normalize("NFC", source).replace("\u00a0", " ")
    source = _EDGE_SPACES.sub("", source)
    text, done = "", 0
    phrases = []
    for mark in _MARKED.finditer(source):
        text += source[done : mark.start()]
        phrase = _EDGE_SPACES.sub("", mark["phrase"])
        role = "_".join((mark["role"] or "").lower().split())
        if not phrase.strip():
            raise InputError(f"The prompt {shorten(source)} has an empty [[ ]].")
        start = len(text) + len(phrase) - len(phrase.lstrip())  # a line break at either end is read, but not masked
        phrases.append(Player(start, start + len(phrase.strip()), role))
        text, done = text + phrase, mark.end()
    text += source[done:]
    if "[[" in text or "]]" in text:
        raise InputError(f"The prompt {shorten(source)} has a [[ or ]] that is not part of a [[phrase|role]].")
    return text, phrases


def _fold(word: str) -> str:
    return unicodedata.normalize("NFC", word.casefold())


def _words(text: str, start: int, end: int, operators: set[str]) -> Iterator[Player]:
    for match in _WORD.finditer(text, start, end):
        if match.lastgroup == "word":
            at = match.start()
            for word in _cut_at_operators(match[0], operators):
                yield Player(at, at + len(word), "operator" if _fold(word) in operators else "context")
                at += len(word)
        elif match.lastgroup != "markup":
            yield Player(match.start(), match.end(), match.lastgroup)


def _cut_at_operators(letters: str, operators: set[str]) -> list[str]:
    """In a script without spaces, a listed operator word is found inside a run of letters."""
    unspaced = list(filter(_IS_UNSPACED.match, operators)) if _IS_UNSPACED.search(letters) else []
    return list(filter(None, regex.split(r"(\L<words>)", letters, words=unspaced))) if unspaced else [letters]


def _unmarked_words(text: str, start: int, end: int, operators: set[str]) -> Iterator[Player]:
    if spaced := _SPACED.search(text, start, end):
        apart = " ".join(f"[[{part}]]" for part in spaced[0].split())
        raise InputError(f"In {shorten(text)}, is {spaced[0]} one number? Write [[{spaced[0]}]] if so, else {apart}.")
    return _words(text, start, end, operators)


def _phrase_role(text: str, start: int, end: int, operators: set[str]) -> str:
    roles = {word.role for word in _words(text, start, end, operators)} - {"context"}
    if len(roles) > 1:
        phrase = text[start:end]
        raise InputError(f"[[{phrase}]] holds an operand and an operator. Name its role: [[{phrase}|operand]].")
    return roles.pop() if roles else "context"
