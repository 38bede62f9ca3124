"""Patching's means over prompts, with their intervals."""

from collections.abc import Sequence

import pandas as pd

from focality.probe.patch_pairs import LAST_TOKEN
from focality.stats.intervals import Estimate, estimate

_MAP = ["task", "factor", "site"]


def by_place(patches: pd.DataFrame) -> pd.DataFrame:
    """Over all templates. A prompt's words in one place are added up."""
    return _means(patches, _MAP, ["layer", "place"])


def by_word(patches: pd.DataFrame) -> pd.DataFrame:
    """Within each template."""
    return _means(patches, [*_MAP, "template"], ["layer", "word", "text"])


def arrival(places: pd.DataFrame) -> pd.DataFrame:
    """From `by_place`: the first layer whose output at the last token carries half of each factor."""
    arrived = places[(places["site"] == "residual") & (places["place"] == LAST_TOKEN) & (places["value"] >= 0.5)]
    first = arrived.loc[arrived["layer"].astype(int).groupby([arrived["task"], arrived["factor"]], sort=False).idxmin()]
    return first[["task", "factor", "layer", *Estimate._fields]].infer_objects().rename(columns={"value": "share"})


def _means(patches: pd.DataFrame, maps: Sequence[str], cells: Sequence[str]) -> pd.DataFrame:
    tables = []
    for names, rows in patches.groupby(list(maps), observed=True, sort=False):
        keys = ["template", "prompt", *cells]
        sums = rows.groupby(keys, observed=True, sort=False)["value"].sum().unstack(list(cells))
        found = estimate(sums.to_numpy(), sums.index.get_level_values("template").astype(str).to_numpy())
        labels = dict(zip(maps, names, strict=True))
        tables.append(sums.columns.to_frame(index=False).assign(**labels, **found._asdict()))
    columns = [*maps, *cells, *Estimate._fields]
    return pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)
