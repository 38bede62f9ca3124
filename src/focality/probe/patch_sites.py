"""The taps that can be patched."""

from collections.abc import Sequence

from focality.errors import InputError
from focality.models.parts import Parts
from focality.models.tap_names import COMPONENTS, require_tap_name

SITES = ("residual", *COMPONENTS)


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
    available = ["residual", *parts.outputs, *heads[: parts.heads]]
    for tap in (tap for tap in taps if tap not in available):
        choices = ", ".join(["residual", *parts.outputs, *[f"head_1 to head_{parts.heads}"] * bool(parts.heads)])
        raise InputError(f"This {parts.model_type} model has no site {tap}. Choose from: {choices}.")
    return list(dict.fromkeys(taps)) or ["residual", *parts.outputs]
