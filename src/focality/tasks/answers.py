"""Reading the number that a model answered."""

from fractions import Fraction

import regex

from focality.tasks.words import NUMBER, THOUSANDS

MAX_ANSWER_TOKENS = 8
_SIGNED = regex.compile(rf"(?P<minus>[-−])?(?P<digits>{NUMBER})")
_MAY_GO_ON = regex.compile(rf"\.?|{THOUSANDS}\d{{0,2}}")


def first_number(text: str) -> Fraction | None:
    """
    >>> [str(first_number(text)) for text in (" 8.", " 1,000 or 2", " -2.5", " no")]
    ['8', '1000', '-5/2', 'None']
    """
    return _value(_SIGNED.search(text))


def whole_number(text: str) -> Fraction | None:
    """The number, if the text is one and nothing else."""
    return _value(_SIGNED.fullmatch(text.strip()))


def is_complete(text: str) -> bool:
    """Whether no further text can change the first number.

    >>> [is_complete(text) for text in (" 8", " 8.", " 8. ", " 1,0", " 1, ")]
    [False, False, True, False, True]
    """
    match = _SIGNED.search(text)
    return match is not None and not _MAY_GO_ON.fullmatch(text, match.end())


def is_correct(prediction: str, answer: int | float | str) -> bool:
    return first_number(prediction) == Fraction(str(answer))


def _value(match: regex.Match | None) -> Fraction | None:
    if match is None:
        return None
    return Fraction(regex.sub(r"[^\d.]", "", match["digits"])) * (-1 if match["minus"] else 1)
