"""An analysis on the terminal."""

from collections.abc import Sequence
from itertools import groupby

import pandas as pd
from rich.box import SIMPLE_HEAD
from rich.table import Table
from rich.text import Text

from focality.games.answer_effects import EFFECT_GROUPS
from focality.games.interactions import members
from focality.games.naming import brief_labels
from focality.games.roles import CONTEXT, CONTEXT_FREE, ORDER_SUMMARIES, SUMMARIES, Typology
from focality.report.colours import type_colours
from focality.report.html_file import cell
from focality.report.page import Report
from focality.report.patch_figures import ARRIVAL, PatchStudy
from focality.report.prompt_figures import PromptStudy
from focality.report.rule_figures import LISTED, rule_summary
from focality.report.word_figures import PAIRS, PAIRS_TITLE, pair_note, word_notes
from focality.runs.schedule import count_text
from focality.stats.changes import largest_changes
from focality.stats.curves import ALL, Curves
from focality.stats.differences import OF_EFFECTS
from focality.stats.findings import LEAST_SEEDS
from focality.stats.seeds import seed_groups, together_and_alone
from focality.stats.word_values import WordStudy
from focality.tasks.mistakes import FEW_OPERATIONS
from focality.terminal import console

_SHORTER = {"operand_operator": "both", "context_free": "neither", "low_order": "low κ", "high_order": "high κ"}
_OTHER_EFFECTS = [f"{group}{OF_EFFECTS}" for group in EFFECT_GROUPS if group != "joint"]


def show(report: Report) -> None:
    for target in report.targets:
        console.print(f"{target.name}: {target.about.method}; format {target.about.prompt_format}")
        for task, of_task in groupby(target.readings, lambda reading: reading.task):
            console.print(f"  Task {task} {next(of_task)}.")
    if report.targets:
        hidden = ["tap", "score", "mask", "format", "baseline", *["target"] * (len(report.targets) == 1)]
        _summary(_with_axis(report.summary, report.targets).drop(columns=hidden, errors="ignore"))
    for target in report.targets if len(report.targets) == 1 else ():
        _by_operation(target)
    for minus, rows in report.differences.groupby("minus"):
        shown = rows[
            ~rows["measure"].isin(["operand", "operator", CONTEXT_FREE, *ORDER_SUMMARIES, *_OTHER_EFFECTS])
            & rows["band"].isin(["", "late"])
        ]
        title = f"Difference from {minus}, paired by prompt, with 95% intervals (in the late layers)"
        _table(title, shown[["target", "task", "measure", "value", "low", "high"]])
    for caveat in report.caveats:
        console.print(f"Note: {caveat}")
    # Seeds are shown together. The report also has each alone.
    seeds = [run.name for runs in seed_groups(report.targets).values() for run in runs if run.is_run]
    for target, rows in _without(report.findings, seeds).groupby("target", sort=False):
        console.print(f"Findings for {target}, with 95% intervals over templates and any seeds:")
        if (rows["seeds"] < LEAST_SEEDS).all():
            console.print(f"  They are true of this target alone. A verdict on a claim needs {LEAST_SEEDS} seeds.")
        for row in rows.itertuples():
            verdict = ", ".join(filter(None, [row.verdict, row.why]))
            found = _interval(row.value, row.low, row.high)
            console.print(f"  {row.claim}\n      {row.statistic}:\n      {found} on {row.prompts} prompt(s): {verdict}")
            if pd.notna(row.matched):
                console.print(f"      {_interval(row.matched, row.matched_low, row.matched_high)} matched for order")
            if pd.notna(row.retained):
                console.print(f"      {_interval(row.retained, row.retained_low, row.retained_high)} on those retained")
    for name, (run, *_) in together_and_alone(report.targets).items():
        if name not in seeds:
            _largest_changes(name, run, report.changes[name])
    if "sensitivity" in report.checks:
        table = _without(report.checks["sensitivity"], seeds)
        if table.empty:
            console.print("--sensitivity has no finding to repeat for this curriculum. Give it a checkpoint instead.")
        for (target, statistic), rows in table.groupby(["target", "statistic"], sort=False):
            _table(f"{target}: {statistic}", rows[["method", "value", "low", "high", "verdict", "matched"]])
    if "noise" in report.checks:
        _table("Largest difference from float64", report.checks["noise"])
    for patching in report.patchings:
        _patching(patching)
    for study in report.studies:
        _study(study)
    for word_study in report.word_studies:
        _word_study(word_study)


def _place(target: Curves, epoch: float) -> str:
    """A moment, under a heading that names the target's axis."""
    return target.name_of(epoch) if target.about.axis == "position" else count_text(epoch)


def _with_axis(summary: pd.DataFrame, targets: Sequence[Curves]) -> pd.DataFrame:
    """Its column `epoch` gets the name of what it counts. If that differs between the targets, each row names it."""
    by_name, axes = {target.name: target for target in targets}, {target.about.axis for target in targets}
    heading, place = (axes.pop(), _place) if len(axes) == 1 else ("at", Curves.name_of)
    places = [place(by_name[row.target], row.epoch) for row in summary.itertuples()]
    table = summary.assign(epoch=places).rename(columns={"epoch": heading})
    if heading == "epoch" and len(targets) == 1 and targets[0].is_run and not targets[0].about.is_from_train:
        steps = {moment.epoch: moment.step for moment in targets[0].history.moments}  # they name its checkpoints
        table.insert(table.columns.get_loc("epoch") + 1, "step", summary["epoch"].map(steps))
    return table


def _largest_changes(name: str, run: Curves, changes: pd.DataFrame) -> None:
    table = largest_changes(changes)
    if table.empty:
        return
    if not run.about.stages:  # forgetting needs a curriculum
        table = table[table["subset"] == ALL].drop(columns="subset")
    ends = {end: [_place(run, epoch) for epoch in table[end]] for end in ("start", "end")}
    title = f"{name}: the layer whose joint effect changed most between two {run.about.axis}s, paired by prompt"
    _table(title, table.assign(**ends))


def _summary(table: pd.DataFrame) -> None:
    """Many types go down the page, where they would not fit across it."""
    keys = list(table.columns[: table.columns.get_loc("task") + 1])
    answers = [name for name in ("accuracy", "joint effect", "onset layer") if name in table]
    if "onset layer" in table:
        table = table.astype({"onset layer": "Int64"})
    if answers:
        _table(
            "Accuracy" + ", and the joint answer effect in the late layers" * (len(answers) > 1), table[keys + answers]
        )
    focality = table.drop(columns=answers).set_index(keys).dropna(how="all")
    if focality.empty:
        return
    if set(focality.columns) <= set(SUMMARIES):
        title = "R and κ in the late layers (both: operand_operator; neither: context_free)"
        _table(title, focality.rename(columns=_SHORTER).reset_index())
    else:
        measures = focality.rename_axis(columns="measure").stack().dropna()
        _table("R and κ in the late layers", measures.rename("value").reset_index())


def _by_operation(target: Curves) -> None:
    for task, rows in target.accuracy_by_operation.groupby("task", sort=False):
        if 1 < rows["operation"].nunique() <= FEW_OPERATIONS:
            table = rows.pivot(index="epoch", columns="operation", values="value")[rows["operation"].unique()]
            table.index = pd.Index([_place(target, epoch) for epoch in table.index], name=target.about.axis)
            _table(f"Accuracy of task {task} by operation", table.reset_index(allow_duplicates=True))


def _patching(study: PatchStudy) -> None:
    console.print(f"\nPatching {study.target}:", *study.notes)
    if study.arrival is not None:
        _table(ARRIVAL, study.arrival)


def _without(findings: pd.DataFrame, targets: list[str]) -> pd.DataFrame:
    return findings[findings["value"].notna() & ~findings["target"].isin(targets)]


def _interval(value: float, low: float, high: float) -> str:
    return f"{cell(value)}" + ("" if pd.isna(low) else f" ({cell(low)} to {cell(high)})")


def _study(study: PromptStudy) -> None:
    _reading(study)
    for note in study.notes:
        console.print(note)
    for role in (CONTEXT, *Typology.of(study.game.roles).roles):
        players = [label for label, its in zip(study.game.labels, study.game.roles, strict=True) if its == role]
        console.print(f"  {role}: {' · '.join(players) or 'none'}")
    console.print(f"At {study.where}:")
    by_type, width = type_colours(study.game.types), max(map(len, study.game.types))
    labels = brief_labels(study.game.words)
    for found in study.game.top(layer=study.layer):
        words = Text(" · ").join(Text(labels[i], by_type[study.game.roles[i]]) for i in members(found.subset))
        console.print(Text.assemble(f"  {found.effect:+.4f}  {found.type:<{width}}  ", words or "∅"))
    if rules := study.rules:
        console.print(f"As AND and OR rules: {rule_summary(rules)}")
        for rule in rules.table().head(LISTED).itertuples():
            console.print(f"  {rule.effect:+.4f}  {rule.rule}")


def _word_study(study: WordStudy) -> None:
    _reading(study)
    console.print(*word_notes(study))
    words, numbers = study.words(), ["value", "standard_error", "clear"]
    strongest = words.loc[words["value"].abs().nlargest(PAIRS).index]
    _table("The largest Shapley values", strongest[["position", "word", *numbers]])
    if len(words) > 1:
        _table(PAIRS_TITLE, study.pairs().head(PAIRS)[["first", "second", *numbers]])
        console.print(pair_note(study))


def _reading(study: PromptStudy | WordStudy) -> None:
    console.print(f"\n{study.target} continues {study.text!r} with {study.continuation!r}.")
    console.print(f"It {study.reading} ({study.method}).")


def _table(title: str, table: pd.DataFrame) -> None:
    grid = Table(box=SIMPLE_HEAD, pad_edge=False, padding=0, show_edge=False)
    for name in table.columns:
        is_number = table[name].dtype.kind in "if"
        grid.add_column(Text(name), justify="right" if is_number else "left", overflow="fold", no_wrap=is_number)
    for row in table.itertuples(index=False):
        grid.add_row(*(Text(str(cell(value))) for value in row))
    console.print(f"\n{title}", grid, "", sep="\n")
