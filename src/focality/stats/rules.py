"""A prompt's AND-OR interactions as rules to read, and how those of several targets compare."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from focality.games.and_or import SALIENCE, AndOr, Rule
from focality.games.focality import divide
from focality.games.interactions import Interactions, members
from focality.games.naming import brief_labels
from focality.games.roles import set_types
from focality.games.transforms import orders


class RuleSet(NamedTuple):
    """Of one target, prompt and layer."""

    target: str
    game: Interactions
    layer: int
    and_or: AndOr

    def table(self) -> pd.DataFrame:
        """The salient rules, strongest first."""
        types = np.array(self.game.types)[set_types(self.game.roles)]
        rows = [
            (self._text(rule), rule.kind, rule.subset.bit_count(), rule.subset, types[rule.subset], rule.effect)
            for rule in self.and_or.rules()
        ]
        return self._labelled(pd.DataFrame(rows, columns=["rule", "kind", "order", "subset", "type", "effect"]))

    def by_order(self) -> pd.DataFrame:
        """The summed strength of all AND and of all OR effects, salient or not, for each size of set."""
        sizes, parts = orders(len(self.game.words)), []
        for kind, effects in ("AND", self.and_or.and_effects), ("OR", self.and_or.or_effects):
            sums = np.bincount(sizes, np.abs(effects))[1:]
            parts.append(pd.DataFrame({"kind": kind, "order": np.arange(1, len(sums) + 1), "value": sums}))
        return self._labelled(pd.concat(parts, ignore_index=True))

    def share(self, count: int) -> float:
        """How much of the strength of all effects the strongest so many rules carry."""
        carried = sum(abs(rule.effect) for rule in self.and_or.rules()[:count])
        return float(divide(np.float64(carried), np.abs([self.and_or.and_effects, self.and_or.or_effects]).sum()))

    @property
    def salient_without_or(self) -> int:
        """How many of the plain interactions would be salient."""
        strengths = np.abs(self.game.at(self.layer)[1:])
        return int((strengths > SALIENCE * strengths.max()).sum())

    def _text(self, rule: Rule) -> str:
        labels = brief_labels(self.game.words)
        return f" {rule.kind} ".join(f"“{labels[i]}”" for i in members(rule.subset))

    def _labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(target=self.target, layer=self.layer)[["target", "layer", *table]]


def overlaps(rule_sets: Sequence[RuleSet]) -> pd.DataFrame:
    """For each two targets: the salient rules that both have, over those that either has (Jaccard's index)."""
    salient = [(each.target, {(rule.kind, rule.subset) for rule in each.and_or.rules()}) for each in rule_sets]
    rows = [(a, b, len(ours & theirs), len(ours | theirs)) for (a, ours), (b, theirs) in product(salient, repeat=2)]
    table = pd.DataFrame(rows, columns=["target", "other", "both", "either"])
    return table.assign(value=divide(table["both"].to_numpy(), table["either"].to_numpy()))
