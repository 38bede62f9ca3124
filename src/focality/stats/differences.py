"""How targets differ from the first, prompt by prompt. Runs that differ only in seed count as one target."""

from collections.abc import Iterator, Sequence

import pandas as pd

from focality.games.answer_effects import EFFECT_GROUPS
from focality.games.focality import BANDS
from focality.stats.contrasts import contrast_by_prompt
from focality.stats.curves import Curves
from focality.stats.intervals import Estimate
from focality.stats.quantities import ACCURACY, Quantity
from focality.stats.seeds import with_seeds_joined

OF_EFFECTS = " effect"  # ends the name of such a measure
COLUMNS = ["target", "minus", "task", "band", "measure", *Estimate._fields, "method"]


def differences(compared: Sequence[Curves]) -> pd.DataFrame:
    """For `Comparison.compared`. Focality and answer effects are left out where the methods differ."""
    sides, rows = list(with_seeds_joined(compared).items()), []
    for name, seeds in sides[1:]:
        minus, first_seeds = sides[0]
        method = seeds[0].about.method
        for task, quantity in _quantities(seeds[0], [*seeds, *first_seeds]):
            if not quantity.can_compare(seeds[0], first_seeds[0], task):
                continue
            ours = [quantity(target, task, target.epochs[-1]) for target in seeds]
            theirs = [quantity(target, task, target.epochs[-1]) for target in first_seeds]
            if found := contrast_by_prompt(ours, theirs, of_accuracy=quantity.is_accuracy):
                numbers = [field.item() for field in found.overall]
                if quantity.is_accuracy:
                    rows.append((name, minus, task, "", "accuracy", *numbers, ""))
                elif quantity.is_effect:
                    rows.append((name, minus, task, quantity.bands[0], f"{quantity.group}{OF_EFFECTS}", *numbers, ""))
                else:
                    rows.append((name, minus, task, quantity.bands[0], quantity.group, *numbers, str(method)))
    return pd.DataFrame(rows, columns=COLUMNS)


def _quantities(target: Curves, others: Sequence[Curves]) -> Iterator[tuple[str, Quantity]]:
    for task in target.answers:
        yield task, ACCURACY
    for task in (task for task in target.effects if all(task in other.effects for other in others)):
        yield from ((task, Quantity(group, [band], is_effect=True)) for band in BANDS for group in EFFECT_GROUPS)
    for task, probed in target.probed.items():
        yield from ((task, Quantity(group, [band])) for band in BANDS for group in probed.summaries)
