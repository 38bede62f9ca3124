"""Answers, which are numbers or text, and the grading of what a model wrote."""

import unicodedata
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import regex

from focality.errors import InputError
from focality.tasks.words import NUMBER, THOUSANDS, UNSPACED

Answer = int | float | str

FIRST_TOKENS = 8  # a model that has begun no number by then has given no answer
SPARE_TOKENS = 32  # a number may take so many more tokens than the answer has characters
REPLY_TOKENS = 512  # of a free chat reply
CUT = "…"  # ends a continuation that was stopped inside a number, or inside a free reply

_SIGNED = regex.compile(rf"(?P<minus>(?<!\d)[-−])?(?P<digits>{NUMBER})")
_MAY_GO_ON = regex.compile(rf"(?:\.?|{THOUSANDS}\d{{0,2}})\ufffd*")  # the last is half a character
_LETTER, _JOINER = rf"[^\W{UNSPACED}]", r"['’\-‐‑]"
_INSIDE_A_WORD = regex.compile(
    rf"""
      (?<={_LETTER}) (?: {_LETTER} | \ufffd | {_JOINER}{_LETTER} ) | (?<={_LETTER}{_JOINER}) {_LETTER}  # twenty-one
    | (?<=\d) [.,]\d | (?<=\d[.,]) \d
    """,
    regex.VERBOSE,
)
_WORD_MAY_GO_ON = regex.compile(rf"(?:{_JOINER}|(?<=\d)[.,])?\ufffd*")


def as_written(answer: Answer) -> str:
    """
    >>> [as_written(answer) for answer in (7.0, 1e-07, 10**20, "Paris", " 1,000")]
    ['7', '0.0000001', '100000000000000000000', 'Paris', ' 1,000']
    """
    if isinstance(answer, str) and answer.strip():
        return unicodedata.normalize("NFC", answer.rstrip())
    if isinstance(answer, Real | Decimal) and regex.fullmatch(r"[-+\d.eE]+", str(answer)):
        return digits_of(Decimal(str(answer)))
    raise InputError(f"An answer is a number or text, not {answer!r}.")


def digits_of(number: Decimal) -> str:
    """Exactly, with no exponent and no spare zeros."""
    digits = f"{number:f}" if number else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def canonical(answer: Answer) -> str:
    """The same text for all ways of writing one answer."""
    written = as_written(answer).strip()
    number = answer_number(written)
    return written if number is None else digits_of(number)


def answer_number(written: str) -> Decimal | None:
    """None for a text answer. That includes 007, which a model must write as it is."""
    return None if regex.match(r"\s*0\d", written) else whole_number(written)


def whole_number(text: str) -> Decimal | None:
    """The number, if the text is one and nothing else."""
    return _value(_SIGNED.fullmatch(text.strip()))


def first_number(text: str) -> Decimal | None:
    """
    >>> [str(first_number(text)) for text in (" 8.", " 1,000 or 2", " -2.5", " no", " 333…")]
    ['8', '1000', '-2.5', 'None', 'None']
    """
    return _value(_SIGNED.search(text))


def result_number(reply: str) -> Decimal | None:
    """The number after the last `=`, or else the last one. A reply that was cut has not got there.

    >>> [str(result_number(text)) for text in ("2 + 5 = 7, in 1 step", "2 plus 5 is 7.", "2 + 5 =")]
    ['7', '7', 'None']
    """
    if reply.endswith(CUT):
        return None
    _, equals, after = reply.rpartition("=")
    if equals:
        return first_number(after)
    return _value(([None, *_SIGNED.finditer(reply)])[-1])


def is_complete(text: str) -> bool:
    """Whether no further text can change the first number.

    >>> [is_complete(text) for text in (" 8", " 8.", " 8. ", " 1,0", " 1, ")]
    [False, False, True, False, True]
    """
    match = _SIGNED.search(text)
    return match is not None and not _MAY_GO_ON.fullmatch(text, match.end())


def _value(match: regex.Match | None) -> Decimal | None:
    if match is None:
        return None
    after = match.string[match.end() :]
    if after.endswith(CUT) and _MAY_GO_ON.fullmatch(after.removesuffix(CUT)):
        return None
    return Decimal("-" * bool(match["minus"]) + regex.sub(r"[^\d.]", "", match["digits"]))


class Continuation(NamedTuple):
    read: str  # the whole sequence that the model was given
    written: str


class Grader(NamedTuple):
    """How long a model may write, and what is then taken for its answer.

    >>> [Grader.of("New York").prediction(text) for text in (" New York, and", " New Yorker.", " Paris, of course")]
    ['New York', 'New Yorker', 'Paris, of']
    """

    answer: str | None  # canonical
    is_text: bool
    is_free_reply: bool

    @classmethod
    def of(cls, answer: Answer | None, is_free_reply: bool = False) -> "Grader":
        if answer is None:
            return cls(None, False, is_free_reply)
        is_text = answer_number(as_written(answer)) is None
        return cls(canonical(answer), is_text, is_free_reply and not is_text)

    def prediction(self, written: str) -> str | None:
        """Canonical. For text, it is as long as the answer, and then goes on to the end of a word."""
        if not self.is_text:
            number = (result_number if self.is_free_reply else first_number)(written)
            return None if number is None else digits_of(number)
        written = unicodedata.normalize("NFC", written.lstrip())
        end = self._word_end(written)
        return None if written[end:] == CUT else written[:end].rstrip() or None

    def is_correct(self, written: str) -> bool | None:
        return None if self.answer is None else self.prediction(written) == self.answer

    @property
    def usual_tokens(self) -> int:
        """What to allow for in planning."""
        return REPLY_TOKENS // 2 if self.is_free_reply else max(FIRST_TOKENS, len(self.answer or "") // 2)

    def ending(self, written: str, tokens: int, has_room: bool) -> str | None:
        """None while the model is to go on. Then "", or CUT if it is stopped where its answer may go on."""
        length = len((self.answer or "").encode())  # no answer has more tokens than bytes
        if self.is_free_reply:
            return None if has_room and tokens < REPLY_TOKENS + length else CUT
        if self.is_text:
            text = written.lstrip()
            if not _WORD_MAY_GO_ON.fullmatch(text, self._word_end(text)):
                return ""
        elif is_complete(written) or (tokens >= FIRST_TOKENS and not _has_begun(written)):
            return ""
        return None if has_room and tokens < SPARE_TOKENS + length else CUT

    def _word_end(self, written: str) -> int:
        end = min(len(self.answer or ""), len(written))
        while _INSIDE_A_WORD.match(written, end):
            end += 1
        return end


def _has_begun(written: str) -> bool:
    return _SIGNED.search(written) is not None
