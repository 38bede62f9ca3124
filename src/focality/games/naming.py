"""How a game's players are told apart, and how its layers are counted."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

from focality.errors import InputError

_BRIEF = 24  # characters
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")  # a superscript would read as a power


def labels_of(words: Sequence[str]) -> tuple[str, ...]:
    """
    >>> labels_of(["is", "2", "is"])
    ('is₍₁₎', '2', 'is₍₂₎')
    """
    total, seen = Counter(words), Counter[str]()
    labels = []
    for word in words:
        seen[word] += 1
        labels.append(word if total[word] == 1 else f"{word}₍{str(seen[word]).translate(_SUBSCRIPTS)}₎")
    return tuple(labels)


def brief_labels(words: Sequence[str]) -> tuple[str, ...]:
    """For a list of sets, in which a long phrase comes many times.

    >>> brief_labels(["She sells the rest of them at the market", "2"])
    ('She sells the rest of…', '2')
    """
    return labels_of([word if len(word) <= _BRIEF else _first_words(word) for word in words])


def set_name(words: Sequence[str], chosen: Iterable[int]) -> str:
    """
    >>> set_name(["4", "times", "2"], [0, 2]), set_name(["Tom has", "4"], [0, 1])
    ('4 2', 'Tom has · 4')
    """
    labels = brief_labels(words)
    return (" · " if any(" " in label for label in labels) else " ").join(labels[i] for i in chosen)


def _first_words(phrase: str) -> str:
    return textwrap.wrap(phrase, _BRIEF - 1)[0].rstrip(" …") + "…"


def chosen_layer(layer: int | None, layers: int) -> int:
    """Counted from 1, and by default the last."""
    if layer is not None and layer not in range(1, layers + 1):
        raise InputError(f"There is no layer {layer!r}: they run from 1 to {layers}.")
    return int(layer or layers)


def layer_name(layer: int, layers: int) -> str:
    """Log-odds has a single row."""
    return "the output" if layers == 1 else f"layer {layer}"
