"""The tables that patching gives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from focality.journal import Arrays
from focality.probe.patch_pairs import NoPair, Pair

LEAST_GAP = 1.0  # in logits: how far a donor must move the difference between the two targets
PAIR_COLUMNS = ["task", "template", "prompt", "factor"]


class Patching(NamedTuple):
    """docs/outputs.md has the columns."""

    pairs: pd.DataFrame  # a row for each problem and factor
    patches: pd.DataFrame  # and for each site, layer and word of the pairs that are not left out

    def __repr__(self) -> str:
        return f"Patching({self.pairs['left_out'].isna().sum()} of {len(self.pairs)} pairs)"

    def minus(self, other: "Patching") -> "Patching":
        """The change of each patch, for the pairs that both have kept. The models must have the same tokens."""
        keys = [*PAIR_COLUMNS, "site", "layer", "word"]
        both = self.patches.merge(other.patches[[*keys, "value"]], on=keys, suffixes=("", "_before"))
        patches = both.assign(value=both["value"] - both["value_before"]).drop(columns="value_before")
        left_out = self.pairs["left_out"].astype(object).fillna(other.pairs["left_out"].astype(object))
        gap = self.pairs["gap"] - other.pairs["gap"]
        pairs = _with_categories(self.pairs.assign(gap=gap, left_out=left_out), "left_out")
        return Patching(pairs, patches.astype(self.patches.dtypes))


def is_weak(gap: np.ndarray) -> np.ndarray:
    return np.abs(gap) < LEAST_GAP


def patch_tables(planned: Sequence[Pair | NoPair], found: Sequence[Arrays], taps: Sequence[str]) -> Patching:
    rows, patches, results = list[tuple](), [], iter(found)
    for pair in planned:
        names = pair.problem.task, pair.problem.template, pair.problem.text, pair.factor
        if isinstance(pair, NoPair):
            rows.append((*names, None, np.nan, pair.reason))
            continue
        result = next(results)
        reason = f"The model tells the prompt from its donor by less than {LEAST_GAP:g} in the logits."
        rows.append((*names, pair.donor, float(result["gap"]), reason if is_weak(result["gap"]) else None))
        if not is_weak(result["gap"]):
            patches.append(_by_word(pair, result["shares"], taps).assign(pair=len(rows) - 1))
    pairs = pd.DataFrame(rows, columns=[*PAIR_COLUMNS, "donor", "gap", "left_out"])
    pairs = _with_categories(pairs, *PAIR_COLUMNS, "donor", "left_out")
    columns = ["site", "layer", "word", "text", "place", "value"]
    table = pd.concat(patches, ignore_index=True) if patches else pd.DataFrame(columns=[*columns, "pair"])
    table = _with_categories(table.astype({"value": float, "pair": int}), "site", "text", "place")
    return Patching(pairs, table.join(pairs[PAIR_COLUMNS], "pair")[[*PAIR_COLUMNS, *columns]])


def _with_categories(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Of text, even if all values are missing. Otherwise such a column could not be stored, or joined to another."""
    return table.astype(dict.fromkeys(columns, "str")).astype(dict.fromkeys(columns, "category"))


def _by_word(pair: Pair, shares: np.ndarray, taps: Sequence[str]) -> pd.DataFrame:
    """From [taps, layers, tokens from the end]. A word has the sum of its tokens."""
    last, first = len(pair.own.ids) - 1, pair.positions.start
    sums = [shares[..., [last - token for token in word.tokens if token >= first]].sum(-1) for word in pair.words]
    values = np.stack(sums, -1)
    tap, layer, word = np.indices(values.shape).reshape(3, -1)
    texts, places = (np.array([getattr(each, name) for each in pair.words]) for name in ("text", "place"))
    columns = {"site": np.array(taps)[tap], "layer": layer + 1, "word": word + 1}
    return pd.DataFrame(columns | {"text": texts[word], "place": places[word], "value": values.ravel()})
