"""How a game's players are told apart, and how its layers are counted."""

from collections import Counter
from collections.abc import Sequence

from focality.errors import InputError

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


def chosen_layer(layer: int | None, layers: int) -> int:
    """Counted from 1, and by default the last."""
    if layer is not None and layer not in range(1, layers + 1):
        raise InputError(f"There is no layer {layer!r}: they run from 1 to {layers}.")
    return int(layer or layers)


def layer_name(layer: int, layers: int) -> str:
    """Log-odds has a single row."""
    return "the output" if layers == 1 else f"layer {layer}"
