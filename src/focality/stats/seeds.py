"""Which targets differ only in seed, and so may be averaged."""

from collections.abc import Sequence

from focality.stats.curves import Curves


def seed_groups(targets: Sequence[Curves]) -> dict[str, list[Curves]]:
    """The sets of runs, or of their checkpoints, that differ only in seed, by a name for each."""
    groups: dict[str, dict[int, Curves]] = {}
    for run in (target for target in targets if "seed" in target.about.settings):
        groups.setdefault(repr((run.about.recipe, run.epochs.tolist())), {}).setdefault(run.about.settings["seed"], run)
    found = [list(group.values()) for group in groups.values() if len(group) > 1]
    return {f"{len(runs)} seeds of {runs[0].name}": runs for runs in found}


def with_seeds_joined(targets: Sequence[Curves]) -> dict[str, list[Curves]]:
    """All targets, in order, each set of seeds as one."""
    grouped = {run: (name, runs) for name, runs in seed_groups(targets).items() for run in runs}
    return dict(grouped.get(target, (target.name, [target])) for target in targets)
