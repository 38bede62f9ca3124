"""The tidy tables that training and analysis both write: a row for each prompt."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from focality.files import whole
from focality.games.answer_effects import EFFECT_GROUPS
from focality.games.focality import Profile
from focality.probe.method import Method
from focality.runs.frames import categorical, concat, labelled, read_table, to_parquet
from focality.runs.migration import is_from_format_1, with_new_columns
from focality.runs.schedule import Moment
from focality.tasks.answers import Continuation, canonical, whole_number
from focality.tasks.mistakes import mistake
from focality.tasks.problem import Problem

NAMES = ("accuracy", "focality", "controls", "effects")
INHERITED = "(start)"  # the stage of the samples that a starting adapter was trained on
GAMES = "games"  # a further table, which is large, and so is written and read only on request


class ProbedPrompt(NamedTuple):
    """What the tables keep of one probed prompt."""

    profile: Profile
    sequence: str | None = None
    explained: str | None = None  # None for a score of features
    contrast: str | None = None
    token_ids: Sequence[int] = ()  # these two only if its game is kept
    scores: np.ndarray = np.empty(0)  # [layers × subsets]


def groups_of(types: Sequence[str], players: int) -> list[str]:
    """The groups of the focality table, in the order of a profile's columns."""
    return [*types, *(f"order_{m}" for m in range(1, players + 1))]


@dataclass(frozen=True)
class Tables:
    accuracy: pd.DataFrame
    focality: pd.DataFrame
    controls: pd.DataFrame
    effects: pd.DataFrame = field(default_factory=lambda: effects_table(), kw_only=True)

    @classmethod
    def by_name(cls, make: Callable[[str], pd.DataFrame]) -> Self:
        return cls(**{name: make(name) for name in NAMES})

    @classmethod
    def concat(cls, parts: Sequence["Tables"]) -> Self:
        return cls.by_name(lambda name: concat([getattr(part, name) for part in parts]))

    @classmethod
    def read(cls, folder: Path, run: str | None = None) -> Self:
        found = {name: read_table(folder / f"{name}.parquet", run) for name in NAMES if name != "effects"}
        if is_from_format_1(found["accuracy"]):
            effects = found["accuracy"].iloc[:0][list(Moment._fields)].join(effects_table())
        else:
            effects = read_table(folder / "effects.parquet", run)
        return cls(**{name: with_new_columns(name, table) for name, table in found.items()}, effects=effects)

    def write(self, folder: Path, run: str | None, games: pd.DataFrame | None = None) -> None:
        tables = {name: getattr(self, name) for name in NAMES} | ({} if games is None else {GAMES: games})
        with whole(folder) as scratch:
            scratch.mkdir()
            for name, table in tables.items():
                (scratch / f"{name}.parquet").write_bytes(to_parquet(table, run))

    def at(self, moment: Moment) -> "Tables":
        return Tables.by_name(lambda name: labelled(getattr(self, name), **moment._asdict()))

    def has_the_players_of(self, problems: Sequence[Problem]) -> bool:
        """For those of these problems that it has probed."""
        stored = {
            (task, prompt): roles for task, prompt, roles in self.controls[["task", "prompt", "roles"]].to_numpy()
        }
        found = [(problem, stored.get((problem.task, problem.text))) for problem in problems]
        return all(roles is None or tuple(roles.split()) == problem.prompt.roles for problem, roles in found)

    def on_prompts(self, answered: Collection[str], probed: Collection[str]) -> "Tables":
        prompts = {"accuracy": answered, "focality": probed, "controls": probed, "effects": answered}
        return Tables.by_name(lambda name: _only(getattr(self, name), prompts[name]))


def _only(table: pd.DataFrame, prompts: Collection[str]) -> pd.DataFrame:
    return table[table["prompt"].isin(prompts)]


def _fit_floats(answers: Sequence[str | None]) -> bool:
    """For canonical answers: whether all are numbers that a float holds exactly."""
    for answer in filter(None, set(answers)):
        number = whole_number(answer)
        if number is None or number.copy_abs() > 2**53 or canonical(float(number)) != answer:
            return False
    return True


def _answer_column(answers: Sequence[str | None], as_numbers: bool) -> Any:
    if not as_numbers:
        return pd.array(answers, "string")
    values = _floats(answers)
    return values.astype(np.int64) if (values == values.round()).all() else values


def _floats(numbers: Sequence[str | None]) -> np.ndarray:
    return np.array([np.nan if number is None else float(number) for number in numbers])


def identity_columns(problems: Sequence[Problem]) -> dict[str, pd.Categorical]:
    """The columns that say which problem a row is about."""
    return {
        "task": categorical([problem.task for problem in problems]),
        "template": categorical([problem.template for problem in problems]),
        "prompt": categorical([problem.text for problem in problems]),
    }


def samples_table(stages: Mapping[str, Sequence[Problem]]) -> pd.DataFrame:
    problems = [problem for stage in stages.values() for problem in stage]
    answers = [problem.grader.answer for problem in problems]
    return pd.DataFrame(
        {
            "stage": categorical([name for name, stage in stages.items() for _ in stage]),
            **identity_columns(problems),
            "answer": _answer_column(answers, _fit_floats(answers)),
            "fact": categorical([problem.fact for problem in problems]),
        }
    )


def _flags(values: Sequence[bool | None]) -> Any:
    return pd.array(values, "boolean") if None in values else np.array(values, bool)


def accuracy_table(
    problems: Sequence[Problem],
    continuations: Sequence[Continuation],
    trained_facts: Collection[str] | None = None,
    notes: Mapping[str, Mapping[tuple[str, str], str]] | None = None,
) -> pd.DataFrame:
    """`trained_facts` is None if unknown. `notes` has `not_probed`, `no_effects` and `grid`, by task and prompt."""
    noted = {name: (notes or {}).get(name, {}) for name in ("not_probed", "no_effects", "grid")}
    answers = [problem.grader.answer for problem in problems]
    predictions = [p.grader.prediction(c.written) for p, c in zip(problems, continuations, strict=True)]
    correct = [p.grader.is_correct(c.written) for p, c in zip(problems, continuations, strict=True)]
    majorities = [None if problem.majority is None else canonical(problem.majority) for problem in problems]
    as_numbers = _fit_floats([*answers, *majorities])
    is_trained = [p.fact in trained_facts if p.fact and trained_facts is not None else None for p in problems]
    return pd.DataFrame(
        {
            **identity_columns(problems),
            "answer": _answer_column(answers, as_numbers),
            "prediction": _floats(predictions) if as_numbers else pd.array(predictions, "string"),
            "correct": _flags(correct),
            "continuation": pd.array([continuation.written for continuation in continuations], "str"),
            "majority": _answer_column(majorities, as_numbers),
            "fact": categorical([problem.fact for problem in problems]),
            "fact_trained": _flags(is_trained),
            "sequence": categorical([continuation.read for continuation in continuations]),
            **{name: categorical([found.get((p.task, p.text)) for p in problems]) for name, found in noted.items()},
            "operation": categorical([problem.origin and problem.origin.operation for problem in problems]),
            "mistake": categorical(list(map(mistake, problems, predictions))),
        }
    )


def effects_table(problems: Sequence[Problem] = (), effects: np.ndarray | None = None) -> pd.DataFrame:
    """A row for each prompt, layer and group of [problems, layers, EFFECT_GROUPS]."""
    effects = np.empty((0, 0, len(EFFECT_GROUPS))) if effects is None else effects
    layer, group = np.tile(np.indices(effects.shape[1:], np.int16).reshape(2, -1), len(problems))
    columns = {name: column.repeat(effects[:1].size) for name, column in identity_columns(problems).items()}
    groups = pd.Categorical.from_codes(group, pd.Index(EFFECT_GROUPS, "str"))
    return pd.DataFrame(columns | {"layer": layer + 1, "group": groups, "value": effects.ravel()}, copy=False)


def focality_table(problems: Sequence[Problem], probed: Sequence[ProbedPrompt], method: Method) -> pd.DataFrame:
    """A row for each prompt, layer and group."""
    profiles = [each.profile for each in probed]
    sizes = [len(profile.focality) for profile in profiles]
    codes: dict[str, int] = {}
    layers, groups = [np.empty(0, np.int16)], [np.empty(0, np.int16)]
    for profile, size in zip(profiles, sizes, strict=True):
        own = [codes.setdefault(name, len(codes)) for name in groups_of(profile.types, len(profile.roles))]
        layer, group = np.divmod(np.arange(size, dtype=np.int16), len(own))
        layers.append(layer + 1)
        groups.append(np.array(own, np.int16)[group])
    columns = {name: column.repeat(sizes) for name, column in identity_columns(problems).items()} | {
        "layer": np.concatenate(layers),
        "group": pd.Categorical.from_codes(np.concatenate(groups), pd.Index(list(codes), "str")),
        "value": np.concatenate([[], *(profile.focality for profile in profiles)]),
    }
    read = {name: column.repeat(sizes) for name, column in _sequences(probed, "sequence", "explained").items()}
    return _with_method(pd.DataFrame(columns, copy=False), method).assign(**read)


def controls_table(problems: Sequence[Problem], probed: Sequence[ProbedPrompt], method: Method) -> pd.DataFrame:
    """A row for each prompt, with what the controls need of its interactions."""
    arrays = pd.DataFrame([each.profile for each in probed], columns=Profile._fields).drop(columns="focality")
    arrays["roles"] = pd.array([" ".join(roles.tolist()) for roles in arrays["roles"]], "str")
    table = _with_method(pd.DataFrame(identity_columns(problems)).join(arrays), method)
    grouping = categorical([" | ".join(each.prompt.words) if each.is_grouped else None for each in problems])
    return table.assign(**_sequences(probed, "sequence", "explained", "contrast"), grouping=grouping)


def _sequences(probed: Sequence[ProbedPrompt], *names: str) -> dict[str, pd.Categorical]:
    return {name: categorical([getattr(each, name) for each in probed]) for name in names}


def _with_method(table: pd.DataFrame, method: Method) -> pd.DataFrame:
    labels = {"tap": method.tap, "score": method.score, "mask": method.mask_name}
    return labelled(table, **labels)[[*table, *labels]]
