"""Which targets may be averaged, and on which prompts they may be compared."""

from collections.abc import Sequence
from dataclasses import replace

from focality.errors import InputError
from focality.report.curves import Curves


def comparable(targets: Sequence[Curves]) -> list[Curves]:
    """Each target's last epoch, on the prompts that all of them have and none was trained on.

    A fact counts as trained if any of them was trained on it, so that the untrained ones are the same prompts too.
    """
    runs = [target.run.at_epoch(target.epochs[-1]) for target in targets]
    trained = {prompt for run in runs for prompt in run.samples["prompt"].cat.categories}
    answered, probed = (
        set.intersection(*(set(getattr(run, table)["prompt"]) for run in runs)) - trained
        for table in ("accuracy", "controls")
    )
    if not answered:
        raise InputError("The targets have no prompts in common that none of them was trained on.")
    known = {prompt for run in runs for prompt in run.accuracy["prompt"][run.accuracy["fact_trained"]]}
    for i, run in enumerate(runs):
        flags = run.accuracy["fact_trained"] | run.accuracy["prompt"].isin(known)
        runs[i] = replace(run, accuracy=run.accuracy.assign(fact_trained=flags))
    return [Curves(run.on_prompts(answered, probed)) for run in runs]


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
