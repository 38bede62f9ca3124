"""The places in a block where features are read."""

import re
from collections.abc import Sequence

from focality.errors import InputError

TAPS = ("mlp_input", "attention_input", "residual")  # those that see the whole stream
COMPONENTS = ("attention_output", "mlp_output")


def head_of(tap: str) -> int | None:
    """
    >>> head_of("head_12"), head_of("residual")
    (12, None)
    """
    match = re.fullmatch(r"head_([1-9]\d{0,5})", str(tap))
    return int(match[1]) if match else None


def require_tap_name(what: str, tap: str, names: Sequence[str]) -> None:
    if tap not in names and not head_of(tap):
        raise InputError(f"Unknown {what} {tap!r}. Choose from: {', '.join(names)}, or a head such as head_1.")
