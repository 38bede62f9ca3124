"""Which of a prompt's strongest sets several targets share, and which each gains and loses."""

from collections.abc import Mapping

import pandas as pd

from focality.games.interactions import Interactions, members
from focality.games.naming import set_name

KEPT, GAINED, LOST = "among the strongest", "gained", "lost"


def shared_sets(games: Mapping[str, Interactions], layer: int, count: int) -> pd.DataFrame:
    """For games of the same words, by target. Each target is set against the one before it.

    A set has a row for each target that has it among its `count` strongest, or has just lost it. Those that most
    targets have come first. A target with fewer layers is read at its last.
    """
    rows, before = [], None
    for target, game in games.items():
        own_layer = min(layer, len(game.scores))
        subsets = [found.subset for found in game.top(count, own_layer) if found.effect]
        strongest = {subset: set_name(game.words, members(subset)) for subset in subsets}
        earlier = strongest if before is None else before
        for subset, words in (strongest | earlier).items():
            status = LOST if subset not in strongest else KEPT if subset in earlier else GAINED
            rows.append((layer, target, own_layer, subset, words, status, game.at(own_layer)[subset]))
        before = strongest
    table = pd.DataFrame(rows, columns=["layer", "target", "own_layer", "subset", "words", "status", "effect"])
    holders = (table["status"] != LOST).groupby(table["subset"]).transform("sum")
    return table.assign(targets=holders).sort_values("targets", ascending=False, kind="stable")
