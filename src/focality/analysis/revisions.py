"""Choosing among a hub model's revisions by a pattern such as step*."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import numpy as np

from focality.errors import InputError

POINTS = 10


def is_pattern(revision: str | None) -> bool:
    """Git allows none of these signs in a name."""
    return bool(revision and re.search(r"[*?[]", revision))


def step_in(revision: str) -> tuple[str, int] | None:
    """What comes before its step, and that step: the number after "step", or else its only number.

    >>> step_in("stage1-step140000-tokens294B"), step_in("ckpt_007"), step_in("v1.5")
    (('stage1-step', 140000), ('ckpt_', 7), None)
    """
    found = re.match(r"(.*?step[-_]?)(\d+)", revision, re.IGNORECASE) or re.fullmatch(r"(\D*)(\d+)\D*", revision)
    return (found[1], int(found[2])) if found else None


def chosen_revisions(model: str, pattern: str, names: Collection[str], points: int) -> dict[int, str]:
    """By step, in order."""
    matches = {name: found for name in sorted(names) if fnmatchcase(name, pattern) and (found := step_in(name))}
    if not matches:
        some = ", ".join(sorted(names)[:: max(1, len(names) // 5)])
        raise InputError(f"No revision of {model} matches {pattern!r} and has a step in its name. It has: {some}.")
    first = next(iter(matches))
    by_step: dict[int, str] = {}
    for name, (prefix, step) in matches.items():
        if prefix != matches[first][0] or step in by_step:
            raise InputError(
                f"{pattern!r} matches both {by_step.get(step, first)} and {name}, which do not count the steps of one "
                f"training. Narrow it, as in {model}@{prefix}*, or list the ones that you mean with --timeline."
            )
        by_step[step] = name
    return {step: by_step[step] for step in spread(sorted(by_step), points)}


def spread(steps: Sequence[int], points: int) -> list[int]:
    """The first, the last, and then each time the farthest from those taken. Over a factor of 100, distance is a ratio.

    >>> spread([0, 1, 10, 100, 1000, 2000, 3000, 10000], 3), spread([0, 100, 200, 300, 400], 3)
    ([0, 100, 10000], [0, 200, 400])
    """
    if len(steps) <= points:
        return list(steps)
    least = min(step for step in steps if step)
    places = np.log(np.maximum(steps, least / 2)) if steps[-1] >= 100 * least else np.array(steps)
    taken = [0, len(steps) - 1]
    while len(taken) < points:
        taken.append(int(np.abs(places[:, None] - places[taken]).min(1).argmax()))
    return [steps[index] for index in sorted(taken)]
