"""The error for input that the user can correct."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from pydantic import ValidationError


class InputError(ValueError):
    """Bad input. The commands print the message, which names the cause, and no traceback."""


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")


def one_line(error: BaseException) -> str:
    """A library's error as one line."""
    if isinstance(error, ValidationError):
        return "; ".join(
            ": ".join(filter(None, [".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")]))
            for e in error.errors()
        )
    return " ".join(str(error).split()) or type(error).__name__


@contextmanager
def blaming(subject: str, *kinds: type[BaseException]) -> Iterator[None]:
    """Turn errors of these kinds into an InputError that starts with `subject`."""
    try:
        yield
    except kinds as error:
        raise InputError(f"{subject}: {one_line(error)}") from error
