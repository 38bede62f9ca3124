"""The parts of a sentence about a change. It names a direction only if its 95% interval lies on one side of 0."""

from typing import NamedTuple

import numpy as np


class Sentence(NamedTuple):
    topic: str
    text: str


class Change(NamedTuple):
    value: float
    low: float
    high: float
    is_accuracy: bool = False  # and so is told in percentage points

    @property
    def sign(self) -> int:
        """0 unless the interval bears a direction."""
        return int(self.low > 0) - int(self.high < 0)

    def signed(self) -> str:
        """A clear change gets as many decimals as it takes to show no 0.

        >>> Change(-0.14, -0.25, 0.031, is_accuracy=True).signed(), Change(0.1, 0.0002, 0.2).signed()
        ('−14.0 points (−25.0 to +3.1)', '+0.1000 (+0.0002 to +0.2000)')
        """
        numbers = np.array([self.value, self.low, self.high])
        numbers, decimals, unit = (100 * numbers, 1, " points") if self.is_accuracy else (numbers, 3, "")
        while self.sign and decimals < 6 and not numbers.round(decimals).all():
            decimals += 1
        value, low, high = (f"{number:+.{decimals}f}".replace("-", "−") for number in numbers)
        interval = "too few prompts for an interval" if np.isnan(self.low) else f"{low} to {high}"
        return f"{value}{unit} ({interval})"

    def size(self) -> str:
        """For a clear change, after a word that gives its direction.

        >>> Change(-0.14, -0.25, -0.031, is_accuracy=True).size()
        '14.0 points (3.1 to 25.0)'
        """
        low, high = sorted([abs(self.low), abs(self.high)])
        return Change(abs(self.value), low, high, self.is_accuracy).signed().replace("+", "")


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "epoch"), counted(1200, "prompt")
    ('1 epoch', '1,200 prompts')
    """
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
