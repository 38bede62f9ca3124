"""The estimates for every word of a prompt as tables, with their intervals."""

from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from focality.games.interactions import ROUNDING
from focality.games.naming import layer_name
from focality.games.roles import Typology
from focality.runs.readings import Reading

if TYPE_CHECKING:
    from focality.games.estimates import Estimates

FALSE_DISCOVERIES = 0.05  # the share of the clear values that may be expected to be noise


@dataclass(frozen=True)
class WordStudy:
    """One prompt word by word, for one target and layer."""

    target: str
    text: str
    continuation: str
    reading: Reading
    labels: tuple[str, ...]
    roles: tuple[str, ...]
    layer: int
    layers: int
    estimates: "Estimates"
    method: str

    @property
    def where(self) -> str:
        return layer_name(self.layer, self.layers)

    def words(self) -> pd.DataFrame:
        """In the prompt's order."""
        columns = {"position": np.arange(1, len(self.labels) + 1), "word": self.labels, "role": self.roles}
        return self._table(columns, self.estimates.shapley_values, self.estimates.shapley_errors)

    def pairs(self) -> pd.DataFrame:
        """The clear ones by their size, and then the rest by their evidence, since the largest of those are errors."""
        typology, pairs = Typology.of(self.roles), list(combinations(range(len(self.labels)), 2))
        columns = {
            "first": [self.labels[i] for i, _ in pairs],
            "second": [self.labels[j] for _, j in pairs],
            "type": [typology.type_of([self.roles[i], self.roles[j]]) for i, j in pairs],
        }
        table = self._table(columns, self.estimates.pair_values, self.estimates.pair_errors)
        sizes = table["value"].abs()
        rank = sizes.where(table["clear"], sizes / table["standard_error"])
        return table.iloc[np.lexsort([-rank, ~table["clear"]])]

    def _table(self, columns: dict, values: np.ndarray, errors: np.ndarray) -> pd.DataFrame:
        from scipy.stats import false_discovery_control  # it takes a second to import

        freedom = self.estimates.degrees_of_freedom
        reach = special.stdtrit(freedom, 0.975) * errors
        chances = 2 * special.stdtr(freedom, -np.abs(values) / np.maximum(errors, ROUNDING))
        return pd.DataFrame(
            {"target": self.target, "layer": self.layer}
            | columns
            | {"value": values, "standard_error": errors, "low": values - reach, "high": values + reach}
            | {"clear": false_discovery_control(chances) <= FALSE_DISCOVERIES}
        )
