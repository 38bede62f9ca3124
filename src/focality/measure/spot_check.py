"""Knowing a model by its numbers, for a run whose description has no checksums of it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import pandas as pd

from focality.measure.job import Job, Results
from focality.runs.about import About
from focality.runs.tables import Tables

ANSWERS = 16
TOLERANCE = 0.003  # for the mean difference of R and κ, which rounding keeps well below this


@dataclass(frozen=True)
class SpotCheck:
    """A small part of a stored measurement, to be measured again with the weights that are said to have given it."""

    about: About
    stored: Tables

    @cached_property
    def job(self) -> Job:
        answered, probed = self.about.problems()
        stored = set(self.stored.accuracy["prompt"])
        answered = [problem for problem in answered if problem.text in stored]
        probed = sorted((p for p in probed if p.text in stored), key=lambda problem: problem.players)
        unchanged = (problem for problem in probed if self.stored.has_the_players_of([problem]))
        return Job(answered[:: max(1, len(answered) // ANSWERS)], list(islice(unchanged, 1)), [self.about.method])

    def agrees_with(self, results: Results) -> bool:
        again = results.tables(self.about.method)
        answers = _paired(self.stored.accuracy, again.accuracy, ["prompt"])
        # Format 1 stopped decoding by other rules, and another device may break a near tie the other way.
        pairs = zip(answers["continuation_x"], answers["continuation_y"], strict=True)
        same_answers = sum(_begin_alike(old, new) for old, new in pairs) >= 0.75 * len(answers)
        values = _paired(self.stored.focality, again.focality, ["prompt", "layer", "group"])
        values = values[values["layer"] > self.about.first_layer_is_blind]
        error = (values["value_x"] - values["value_y"]).abs().mean()  # NaN if nothing was probed
        return bool(same_answers and not error > TOLERANCE)


def _begin_alike(first: str, second: str) -> bool:
    shorter, longer = sorted([first, second], key=len)
    return longer.startswith(shorter) if shorter else not longer


def _paired(stored: pd.DataFrame, again: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return stored[stored["prompt"].isin(again["prompt"].unique())].merge(again, on=keys)
