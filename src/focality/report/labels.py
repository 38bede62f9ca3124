"""Text and numbers as a plot holds them. Whatever a user wrote stays text."""

import html
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]")  # XML cannot hold these


def one_line(value: object) -> str:
    """
    >>> one_line("8\\n\\x00")
    '8↵�'
    """
    return _UNPRINTABLE.sub("�", str(value).replace("\n", "↵").replace("\t", " "))


def shortened(value: object, most: int) -> str:
    line = one_line(value)
    return line if len(line) <= most else f"{line[: most - 1]}…"


def told_apart(values: Sequence[object], most: int) -> list[str]:
    """Names of at most so many characters. Long ones first lose the parts that all of them have, and then their middle.

    >>> told_apart(["2027-smollm2-135m-rank8-seed0", "2027-smollm2-135m-full-seed1"], 20)
    ['…rank8-seed0', '…full-seed1']
    """
    names = [one_line(value) for value in values]
    if all(len(name) <= most for name in names):
        return names
    parts = [re.split(r"(?<=[-_/@, ])", name) for name in names]
    shared = set(parts[0]).intersection(*parts) if len(set(names)) > 1 else set()
    marked = ["".join("…" if part in shared else part for part in own) for own in parts]
    brief = [re.sub(r"[-_/@, ]*…+", "…", name) for name in marked]
    head = (most - 1) // 2
    return [name if len(name) <= most else f"{name[:head]}…{name[head + 1 - most :]}" for name in brief]


def text(value: object) -> str:
    """Plotly reads a label as a kind of HTML, as TeX between dollar signs, and as a template after a percent sign."""
    return html.escape(one_line(value), quote=False).replace("$", "&#36;").replace("%", "&#37;")


def wrapped(value: object, width: int) -> str:
    """As `text`, in lines of at most so many characters."""
    return "<br>".join(map(text, textwrap.wrap(one_line(value), width)))


def plain(label: str) -> str:
    """What Plotly shows for a label.

    >>> plain(wrapped("<b> $5 and 7%", 7))
    '<b> $5\\nand 7%'
    """
    return html.unescape(re.sub("<[^>]*>", "", label.replace("<br>", "\n")))


def numbers(values: Any) -> np.ndarray:
    """With three decimals, or more if all are small."""
    array = np.ascontiguousarray(values, float)
    largest = np.abs(array).max(initial=0, where=np.isfinite(array)) or 1
    return array.round(int(min(9, max(3, 2 - np.floor(np.log10(largest))))))
