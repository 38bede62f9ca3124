"""Runs made of random games, in which we know what there is to find."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from focality import Interactions, Method, Problem
from focality.games.answer_effects import effect_groups
from focality.games.roles import TYPES, set_types
from focality.games.transforms import subset_sums
from focality.runs.about import About, StageSpan
from focality.runs.history import History
from focality.runs.run import Run
from focality.runs.schedule import Moment
from focality.runs.tables import (
    NAMES,
    ProbedPrompt,
    Tables,
    accuracy_table,
    controls_table,
    effects_table,
    focality_table,
    samples_table,
)
from focality.stats.curves import Curves
from focality.tasks.answers import Continuation

STAGES = tuple(
    StageSpan(name=name, mix={task: 1}, start=i, end=i + 1)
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
    rng, noise = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    layout = ["operand", "operand", "operator", *["context"] * 3]
    roles = {f"t{t}": tuple(np.random.default_rng(t).permutation(layout).tolist()) for t in range(templates)}
    problems = [
        Problem(" ".join(f"[[{task}{t}.{p}|{role}]]" for role in roles[f"t{t}"]), 1, task, f"t{t}", majority=1)
        for task in ("one", "two")
        for t in range(templates)
        for p in range(prompts)
    ]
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
        answers = accuracy_table(
            problems, [Continuation(p.text, f" {int(rng.random() < chance[p.task])}") for p in problems]
        )
        probed = problems, [ProbedPrompt(game.profile()) for game in games], Method()
        of_factors = 0.02 * noise.normal(size=(len(problems), layers, 8))
        of_factors[..., -1] += 0.4 * answers["correct"].to_numpy()[:, None]  # a right answer has a joint effect
        effects = effects_table(problems, effect_groups(subset_sums(of_factors), has_operation=True))
        parts.append(
            Tables(answers, focality_table(*probed), controls_table(*probed), effects=effects).at(
                Moment("one", epoch, epoch)
            )
        )
    about = About(
        model="synthetic",
        revision="a",
        method=Method(),
        mask_token="_",
        layers=layers,
        first_layer_is_blind=False,
        stages=STAGES,
        settings={"seed": seed, "trainer": {"precision": "32"}},
        versions={},
    )
    moments = tuple(Moment("one", epoch, epoch) for epoch in range(len(parts)))
    tables = vars(Tables.concat(parts))
    return Run(**tables, samples=samples_table({}), about=about, name=f"run {seed}", path=Path(), moments=moments)


def changed(run, name=None, **about):
    return replace(run, name=name or run.name, about=run.about.model_copy(update=about))


def synthetic_model(seed, name, boost=1, accuracy=0.5, **sizes):
    """A target at one moment, whose training is not known."""
    return curves_of(changed(synthetic_run(seed, [boost], [accuracy], **sizes), name, stages=(), settings={}))


def synthetic_timeline(axis, places, names=None, **about):
    """Someone else's training, whose accuracy goes from 0 to 1. `names` are those of a list's targets."""
    count = len(places)
    run = synthetic_run(0, [1] * count, np.linspace(0, 1, count), templates=3, prompts=2)
    history = curves_of(changed(run, "theirs", axis=axis, stages=(), settings={}, **about)).history
    moments = map(Moment, names or [""] * count, places, places)
    measured = {moment: tables.at(moment) for moment, tables in zip(moments, history, strict=True)}
    return Curves(History.of(history.name, history.about, history.samples, measured))


def game_of(words, roles, *by_layer):
    """Each layer has its interactions by subset, and all others are 0."""
    effects = np.zeros((len(by_layer), 1 << len(words)))
    for layer, sets in zip(effects, by_layer, strict=True):
        layer[list(sets)] = list(sets.values())
    return Interactions(words, roles, subset_sums(effects))


def curves_of(run):
    measured = {}
    for moment in sorted(set(map(Moment._make, run.accuracy[list(Moment._fields)].to_numpy())), key=lambda m: m.step):
        tables = {name: getattr(run, name) for name in NAMES}
        measured[moment] = Tables(**{name: table[table["step"] == moment.step] for name, table in tables.items()})
    return Curves(History.of(run.name, run.about, run.samples, measured))
