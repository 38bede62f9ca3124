"""Findings: each claim's statistic for some targets, with its interval and a verdict."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from focality.stats.claims import ACROSS_MODELS, CLAIMS, Claim, NotTrained, Statistic, preference
from focality.stats.comparison import Comparison
from focality.stats.contrasts import Contrast, contrast_by_prompt
from focality.stats.curves import Curves
from focality.stats.intervals import Estimate
from focality.stats.quantities import ACCURACY, Quantity, Unmeasured
from focality.stats.seeds import together_and_alone, with_seeds_joined

HOLDS, FAILS, UNKNOWN = "holds", "does not hold", "cannot tell"
SEEN, OPPOSITE = "seen here", "the opposite is seen here"  # with too few seeds to speak of any other run
LEAST_SEEDS = 3
COLUMNS = [
    *("target", "claim", "statistic", "value", "low", "high", "prompts", "verdict", "why"),
    *("matched", "matched_low", "matched_high", "method", "templates_low", "templates_high", "seeds"),
    *("retained", "retained_low", "retained_high"),
]


def findings(comparison: Comparison, claims: Sequence[Claim] = CLAIMS) -> pd.DataFrame:
    """Each claim that fits a set of seeds or a run and, unless all targets are runs, the first ones across them."""
    runs = [target for target in comparison.targets if target.is_run]
    rows = []
    for (name, group), claim in product(together_and_alone(runs).items(), claims):
        with suppress(NotTrained):
            rows.append(_finding(name, claim, group))
    if len(runs) < len(comparison.targets) and len(models := with_seeds_joined(comparison.compared)) > 1:
        rows += _across_models(models, {claim.text for claim in claims})
    return pd.DataFrame(rows, columns=COLUMNS)


def sensitivity(by_method: Iterable[Sequence[Curves]]) -> pd.DataFrame:
    """The findings about focality under each method."""
    claims, rows = [claim for claim in CLAIMS if claim.quantity.is_focality], []
    for targets in by_method:
        rows += findings(Comparison(targets), claims).to_dict("records")
        for model in (target for target in targets if not target.is_run):
            rows += [
                _finding(model.name, preference(task, probed.types), [model]) for task, probed in model.probed.items()
            ]
    table = pd.DataFrame(rows, columns=list(dict.fromkeys(["method", *COLUMNS])))
    return table[table.groupby(["target", "statistic"])["value"].transform("count") > 0]


def _across_models(models: Mapping[str, Sequence[Curves]], texts: set[str]) -> list[dict[str, Any]]:
    """Each model comes with all its seeds, so that a lucky one is not picked."""

    def accuracy(name: str) -> float:
        seeds = models[name]
        return sum(seed.answers["one"]["correct"].mean() for seed in seeds if "one" in seed.answers) / len(seeds)

    worst, *_, best = sorted(models, key=accuracy)
    claims = [claim for claim in ACROSS_MODELS if claim.text in texts and "one" in models[best][0].answers]
    return [_finding(f"{best} − {worst}", claim, models[best], minus=models[worst]) for claim in claims]


def _finding(target: str, claim: Claim, seeds: Sequence[Curves], minus: Sequence[Curves] = ()) -> dict[str, Any]:
    statistic, count = claim.statistic_text.replace("{}", str(claim.quantity)), min(len(seeds), len(minus or seeds))
    row = {"target": target, "claim": claim.text, "statistic": statistic, "prompts": 0, "verdict": UNKNOWN}
    row |= {"method": str(seeds[0].about.method), "seeds": count}
    matched = premise = None
    try:
        found, narrow = _contrast(claim.statistic, claim.quantity, seeds, minus)
        row |= {name: field.item() for name, field in found._asdict().items()}
        row |= {"templates_low": narrow.low.item(), "templates_high": narrow.high.item()}
        if claim.quantity.can_be_matched:
            matched = _contrast(claim.statistic, claim.quantity.matched_for_order(), seeds, minus).overall
            row |= _columns("matched", matched)
        if claim.retained:
            with suppress(Unmeasured):
                row |= _columns("retained", _contrast(claim.retained, claim.quantity, seeds, minus).overall)
        if claim.premise:
            premise = _contrast(claim.premise, ACCURACY, seeds, minus).overall
    except NotTrained:
        raise
    except Unmeasured as missing:
        return row | {"why": str(missing)}
    if premise is not None and not premise.low > 0:
        spread = "" if np.isnan(premise.low) else f", but it could be {premise.low:.2f} to {premise.high:.2f}"
        return row | {"why": f"{claim.without_premise} (by {premise.value:.2f}{spread})"}
    return row | _verdict(found, narrow, matched, count)


def _columns(name: str, found: Estimate) -> dict[str, float]:
    return {name: found.value.item(), f"{name}_low": found.low.item(), f"{name}_high": found.high.item()}


def _contrast(statistic: Statistic, quantity: Quantity, seeds: Sequence[Curves], minus: Sequence[Curves]) -> Contrast:
    ours = [statistic(quantity, target) for target in seeds]
    theirs = [statistic(quantity, target) for target in minus]
    if minus and not quantity.can_compare(seeds[0], minus[0], "one"):
        how = "have different grids or tokens" if quantity.is_effect else "were probed by different methods"
        raise Unmeasured(f"the models {how}")
    found = contrast_by_prompt(ours, theirs, of_accuracy=quantity.is_accuracy)
    if found is None:
        raise Unmeasured("these layers or prompts have no value")
    return found


def _verdict(found: Estimate, templates_only: Estimate, matched: Estimate | None, seeds: int) -> dict[str, str]:
    if np.isnan(found.low):
        return {"why": "one prompt gives no interval"}
    if templates_only.low <= 0 <= templates_only.high:
        return {"why": "the interval includes 0"}
    if found.low <= 0 <= found.high:
        return {"why": "the seeds differ too much"}
    holds = found.low > 0
    borne_out = matched is None or (matched.low > 0 if holds else matched.high < 0)
    above, below = (HOLDS, FAILS) if seeds >= LEAST_SEEDS else (SEEN, OPPOSITE)
    return {
        "verdict": above if holds else below,
        "why": "" if borne_out else "but not clearly so once R is matched for order",
    }
