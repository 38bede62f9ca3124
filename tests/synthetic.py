"""Runs made of random games, in which we know what there is to find."""

import numpy as np

from focality import Interactions, Method, Problem
from focality.games.focality import TYPES, set_types
from focality.games.transforms import subset_sums
from focality.runs.about import About, Span
from focality.runs.folder import Run
from focality.runs.tables import Moment, Tables, accuracy_table, probe_tables, samples_table

STAGES = tuple(
    Span(name=name, mix={task: 1}, start=i, end=i + 1)
    for i, (name, task) in enumerate([("one", "one"), ("two", "two"), ("again", "one")])
)


def synthetic_run(
    seed,
    boosts=(1, 1, 1, 1),
    accuracies=(0.5,) * 4,
    second=None,
    templates=6,
    prompts=4,
    layers=3,
    boosted="operand_operator",
):
    """An epoch for each boost, which multiplies one type's interactions, or each once for every word ("order").

    `second` is task two's accuracy.
    """
    rng = np.random.default_rng(seed)
    problems = [
        Problem(f"{task} {t} {p}", 1, task, f"t{t}", majority=1)
        for task in ("one", "two")
        for t in range(templates)
        for p in range(prompts)
    ]
    roles = {
        p.template: tuple(rng.permutation(["operand", "operand", "operator", *["context"] * 3]).tolist())
        for p in problems
    }
    parts = []
    for epoch, (boost, accuracy) in enumerate(zip(boosts, accuracies, strict=False)):
        shared = {name: rng.normal(size=(layers, 64)) for name in roles}
        games = []
        for problem in problems:
            effects = shared[problem.template] + 0.3 * rng.normal(size=(layers, 64))
            if boosted == "order":
                effects *= float(boost) ** np.array([subset.bit_count() for subset in range(64)])
            else:
                effects[:, set_types(roles[problem.template]) == TYPES.index(boosted)] *= boost
            games.append(Interactions(tuple("abcdef"), roles[problem.template], subset_sums(effects)))
        chance = {"one": accuracy, "two": (second or accuracies)[epoch]}
        answers = accuracy_table(problems, [f" {int(rng.random() < chance[p.task])}" for p in problems])
        parts.append(Tables(answers, *probe_tables(problems, games, Method())).at(Moment("one", epoch, epoch)))
    about = About(
        model="synthetic",
        revision=None,
        method=Method(),
        mask_token="_",
        layers=layers,
        first_layer_is_blind=False,
        stages=STAGES,
        settings={"seed": seed, "trainer": {"precision": "32"}},
        versions={},
    )
    return Run(**vars(Tables.concat(parts)), samples=samples_table({}), about=about, name=f"run {seed}")
