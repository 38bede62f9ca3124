"""Which targets differ only in seed, and so may be averaged."""

from collections.abc import Sequence

from focality.stats.curves import Curves


def seed_groups(targets: Sequence[Curves]) -> dict[str, list[Curves]]:
    """The sets of runs, or of their checkpoints, that differ only in seed, by a name for each."""
    groups: list[list[Curves]] = []
    for run in (target for target in targets if "seed" in target.about.settings):
        group = next((group for group in groups if all(_are_alike(run, other) for other in group)), None)
        if group is None:
            groups.append([run])
        elif run.about.settings["seed"] not in [other.about.settings["seed"] for other in group]:
            group.append(run)
    return {f"{len(runs)} seeds of {runs[0].name}": runs for runs in groups if len(runs) > 1}


def together_and_alone(targets: Sequence[Curves]) -> dict[str, list[Curves]]:
    """Each set of seeds among the runs, and then each run."""
    runs = [target for target in targets if target.is_run]
    return seed_groups(runs) | {run.name: [run] for run in runs}


def with_seeds_joined(targets: Sequence[Curves]) -> dict[str, list[Curves]]:
    """All targets, in order, each set of seeds as one."""
    grouped = {run: (name, runs) for name, runs in seed_groups(targets).items() for run in runs}
    return dict(grouped.get(target, (target.name, [target])) for target in targets)


def _are_alike(run: Curves, other: Curves) -> bool:
    return run.about.differs_only_in_seed(other.about) and run.epochs.tolist() == other.epochs.tolist()
