"""Putting targets on the same footing, so that they can be compared prompt by prompt."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from focality.errors import InputError
from focality.games.roles import ORDER_SUMMARIES, TYPES
from focality.runs.about import About
from focality.runs.frames import answer_texts
from focality.runs.history import History, gap_notice
from focality.runs.readings import not_probed_notice
from focality.runs.tables import NAMES, Tables
from focality.stats.curves import ALL, Curves, stacked
from focality.stats.quantities import have_the_same_grids


@dataclass(frozen=True)
class Comparison:
    targets: Sequence[Curves]

    @cached_property
    def compared(self) -> list[Curves]:
        """Each target's last epoch, on the prompts that all of them have and none was trained on."""
        trained = {prompt for target in self.targets for prompt in target.history.samples["prompt"].unique()}
        if len(self.targets) < 2 and not any(_has_any(target, trained) for target in self.targets):
            return [target.at([target.last_moment]) for target in self.targets]

        latest = [target.history.latest() for target in self.targets]
        require_same_answers({t.name: tables.accuracy for t, tables in zip(self.targets, latest, strict=True)})
        answered = set.intersection(*(set(tables.accuracy["prompt"]) for tables in latest)) - trained
        if not answered:
            raise InputError("The targets have no prompts in common that none of them was trained on.")
        probed = set.intersection(*(set(tables.controls["prompt"]) for tables in latest)) - trained - self._unlike_games
        latest = _with_shared_labels([tables.on_prompts(answered, probed) for tables in self._with_known_facts(latest)])
        return [
            Curves(History.of(target.name, target.about, target.history.samples, {target.last_moment: tables}))
            for target, tables in zip(self.targets, latest, strict=True)
        ]

    def _with_known_facts(self, latest: Sequence[Tables]) -> Iterator[Tables]:
        """A run's base model is that run at epoch 0, so it has not been fine-tuned on any fact."""
        bases = {target.about.model for target in self.targets if target.about.is_from_train}
        for target, tables in zip(self.targets, latest, strict=True):
            if target.about.untuned and target.about.model in bases:
                flags = tables.accuracy["fact_trained"].mask(tables.accuracy["fact"].notna(), False)
                tables = replace(tables, accuracy=tables.accuracy.assign(fact_trained=flags))
            yield tables

    @cached_property
    def _unlike_games(self) -> set[str]:
        """The prompts whose players have other roles for one target than for another."""
        roles = [probed.prompts["roles"] for target in self.targets for probed in target.probed.values()]
        if len(self.targets) < 2 or not roles:
            return set()
        kinds = pd.concat(roles).groupby(level=0).nunique()
        return set(kinds.index[kinds > 1])

    def _unlike_grids(self) -> list[str]:
        if len(self.targets) < 2:
            return []
        first, *others = self.compared
        return [
            f"The answer effects of {other.name} and {first.name} on task {task} are of different games, and are not "
            "subtracted. They differ in how numbers are split into tokens, or in their wordings, ranges or donors."
            for other in others
            for task in other.effects
            if task in first.effects and not have_the_same_grids(first, other, task)
        ]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Accuracy, and the late layers' joint effect and focality: by epoch for one run, or else as compared."""
        targets = self.targets if len(self.targets) == 1 else self.compared
        keys = ["target", "tap", "score", "mask", "epoch", "task"]
        accuracy = stacked(targets, "accuracy").loc[lambda t: t["subset"] == ALL].rename(columns={"value": "accuracy"})
        late = stacked(targets, "by_band").loc[lambda t: t["band"] == "late"]
        groups = late.pivot(index=keys, columns="group", values="value")
        groups = groups[sorted(late["group"].unique(), key=lambda group: group in ORDER_SUMMARIES)]
        joint = stacked(targets, "effects_by_band").loc[lambda t: (t["band"] == "late") & (t["group"] == "joint")]
        rows = pd.concat([accuracy[keys], late[keys]]).drop_duplicates().set_index(keys)
        table = rows.join(accuracy.set_index(keys).filter(["accuracy", "baseline"]))
        if len(joint):
            table["joint effect"] = joint.set_index(keys)["value"]
            table["onset layer"] = stacked(targets, "onset").set_index(keys)["value"]
        table = table.join(groups).reset_index()
        return table.assign(format=table["target"].map({t.name: str(t.about.prompt_format) for t in targets}))

    @cached_property
    def caveats(self) -> list[str]:
        """Why something is missing or cannot be compared."""
        targets = self.targets
        caveats = [gap_notice(target.name, target.gaps) for target in targets if target.gaps]
        for run in (target for target in targets if target.is_run and target.about.stages):
            if run.last_moment.epoch < (end := run.about.stages[-1].end):
                caveats.append(f"The run {run.name} has tables only up to epoch {run.last_moment.epoch:.4g} of {end}.")
        if len({target.about.method for target in targets}) > 1:
            methods = "; ".join(f"{target.name} by {target.about.method}" for target in targets)
            caveats.append(f"Focality is not comparable, since the targets were probed differently: {methods}.")
        if len({target.about.prompt_format for target in targets}) > 1:
            formats = "; ".join(f"{target.name}: {target.about.prompt_format}" for target in targets)
            caveats.append(f"The targets read the prompts in different formats ({formats}).")
        elif unlike_tasks := _tasks_framed_differently([target.about for target in targets]):
            caveats.append(f"The targets differ in the shots or the space before the answer of task {unlike_tasks[0]}.")
        for target in (target for target in targets if target.cut_off):
            caveats.append(f"{target.name}: {target.cut_off} continuation(s) did not end in time, and count as wrong.")
        for target in (target for target in targets if target.not_probed):
            reasons = list(target.not_probed.values())
            caveats.append(f"{target.name}: {not_probed_notice(len(reasons), reasons[0])}")
        caveats += dict.fromkeys(_about_grouping(target) for target in targets if target.groupings)
        if unknown := [target.name for target in targets if not target.about.is_from_train]:
            caveats.append(
                f"It is not known what {', '.join(unknown)} {'was' if len(unknown) == 1 else 'were'} trained on. "
                "That may include these prompts or their facts."
            )
        for target in (target for target in targets if target.has_an_unknown_start):
            caveats.append(f"It is not known what the starting adapter of {target.name} was trained on.")
        for target in targets:
            caveats += [f"{target.name}: {note}" for note in target.about.notes]
            caveats += _about_effects(target) + _trained_facts(target)
        caveats += self._unlike_grids()
        if unlike := sorted(self._unlike_games):
            caveats.append(
                f"Focality is not compared on {len(unlike)} prompt(s), such as {unlike[0]!r}, since their words have "
                "other roles or marks for one target than for another."
            )
        elif any(target.probed for target in targets) and not self.compared[0].probed:
            caveats.append("No prompt was probed for all the targets, so their focality is not compared.")
        if len(targets) > 1 and (own := [task for task in targets[0].answers if task not in self.compared[0].answers]):
            caveats.append(f"Task {own[0]} is not compared, since the targets have none of its prompts in common.")
        if targets and not targets[0].answers:
            caveats.append("There is no accuracy, since no prompt has an `answer`.")
        for task, probed in {task: probed for target in targets for task, probed in target.probed.items()}.items():
            lacking = probed.prompts.index[~probed.prompts["roles"].str.contains("operator")]
            if probed.types == TYPES and len(lacking):
                caveats.append(
                    f"{len(lacking)} of the {len(probed.prompts)} prompts of task {task}, such as {lacking[0]!r}, have "
                    "no operator word, so the means of `operator` and `operand_operator` leave them out. "
                    "Give the task `operator_words`, use --operator-words, or mark one as [[word|operator]]."
                )
        return caveats


def _about_effects(target: Curves) -> list[str]:
    notes = [f"{count:,} prompt(s) have no answer effects. {why}" for why, count in target.no_effects.items()]
    for task, effects in target.effects.items():
        if target.answers[task]["grid"].astype(str).str.endswith("donors").any():
            donors = target.about.effects.donors
            notes.append(f"the answer effects of task {task} rest on {donors} donors, whose choice is in no interval.")
        if effects.without_operation:
            notes.append(
                f"{effects.without_operation} of the {len(effects.prompts)} prompts of task {task} have a wording with "
                "only one operation, so their joint effect is that of the operands alone."
            )
    return [f"{target.name}: {note}" for note in notes]


def _about_grouping(target: Curves) -> str:
    count, total = len(target.groupings), sum(len(probed.prompts) for probed in target.probed.values())
    mixed = " The means are over both kinds of prompt." * (count < total)
    return (
        f"The words of {count:,} of {total:,} prompts are grouped. Their R and κ are of phrases, and cannot be "
        f"compared with those of words.{mixed} The column `grouping` of the tables has their players, such as: "
        f"{target.groupings[0]}"
    )


def _trained_facts(target: Curves) -> list[str]:
    counts = {task: (answers["fact_trained"].sum(), len(answers)) for task, answers in target.answers.items()}
    return [
        f"{target.name} trains on the facts of {trained} of the {total} prompts of task {task}, in another wording."
        for task, (trained, total) in counts.items()
        if trained
    ]


def require_same_answers(keys: Mapping[str, pd.DataFrame]) -> None:
    """Each table has the columns `prompt` and `answer`, and is named after where it comes from."""
    known: dict[str, tuple[str, str]] = {}
    for source, table in keys.items():
        rows = table.dropna(subset="answer")
        for prompt, answer in zip(rows["prompt"], answer_texts(rows["answer"]), strict=True):
            first_source, first_answer = known.setdefault(prompt, (source, answer))
            if first_answer != answer:
                raise InputError(
                    f"The answer to {prompt!r} is {first_answer} for {first_source} but {answer} for {source}, so a "
                    "task's formula differs between them. To measure a run with another formula, give its checkpoint."
                )


def _tasks_framed_differently(abouts: Sequence[About]) -> list[str]:
    """For targets with one format. Shots follow from a task's ranges and from what it holds out."""
    frames: dict[str, set[object]] = {}
    for about in abouts:
        for each in about.selections:
            shots = (about.data.limits(each.task), each.held_out) if about.prompt_format.shots else None
            frames.setdefault(each.task.name, set()).add((each.task.space_before_answer, shots))
    return [task for task, kinds in frames.items() if len(kinds) > 1]


def _has_any(target: Curves, prompts: set[str]) -> bool:
    return any(not prompts.isdisjoint(answers.index) for answers in target.answers.values())


def _with_shared_labels(measurements: Sequence[Tables]) -> list[Tables]:
    """For measurements of the same prompts.

    A task may have another name for each target, so all take the first one's names. A fact counts as trained if any
    of them was trained on it, so that the untrained ones are the same prompts too.
    """
    names = ["task", "template", "prompt"]
    first = measurements[0].accuracy[names].astype(str)
    by_prompt = first.drop_duplicates("prompt").set_index("prompt").astype("category")
    known = {prompt for m in measurements for prompt in m.accuracy["prompt"][m.accuracy["fact_trained"]]}

    def renamed(table: pd.DataFrame) -> pd.DataFrame:
        row = by_prompt.index.get_indexer(table["prompt"].cat.categories)[table["prompt"].cat.codes]
        return table.assign(task=by_prompt["task"].array[row], template=by_prompt["template"].array[row])

    shared = []
    for tables in measurements:
        # Names that agree already are kept, since they also tell apart two tasks that have the same text.
        if len(tables.accuracy[names].astype(str).merge(first)) < len(first) or len(tables.accuracy) > len(first):
            tables = Tables(**{name: renamed(getattr(tables, name)) for name in NAMES})
        flags = tables.accuracy["fact_trained"] | tables.accuracy["prompt"].isin(known)
        shared.append(replace(tables, accuracy=tables.accuracy.assign(fact_trained=flags)))
    return shared
