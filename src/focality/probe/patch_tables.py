"""What patching is asked for, and what it gives. Neither needs torch."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from focality.errors import InputError
from focality.models.parts import Parts
from focality.models.tap_names import COMPONENTS, require_tap_name

SITES = ("residual", *COMPONENTS)
LEAST_GAP = 1.0  # in logits: how far a donor must move the difference between the two targets
LAST_TOKEN, OTHER_WORDS = "last token", "other words"
PAIR_COLUMNS = ["task", "template", "prompt", "factor"]


class Patching(NamedTuple):
    """docs/outputs.md has the columns."""

    pairs: pd.DataFrame  # a row for each problem and factor
    patches: pd.DataFrame  # and for each site, layer and word of the pairs that are not left out

    def __repr__(self) -> str:
        return f"Patching({self.pairs['left_out'].isna().sum()} of {len(self.pairs)} pairs)"


def require_sites(sites: Sequence[str]) -> None:
    if isinstance(sites, str):
        raise InputError("Give a list of sites, even for one.")
    for site in sites:
        require_tap_name("site", site, (*SITES, "heads"))


def taps_of(sites: Sequence[str], parts: Parts) -> list[str]:
    """With `heads` spelt out. No sites are the usual ones, as far as the model has them."""
    require_sites(sites)
    heads = [f"head_{number}" for number in range(1, max(1, parts.heads) + 1)]
    taps = [tap for site in sites for tap in (heads if site == "heads" else [site])]
    for tap in taps:
        parts.require_tap(tap)
    return list(dict.fromkeys(taps)) or ["residual", *parts.outputs]
