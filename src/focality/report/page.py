"""The report: one HTML file that needs no network."""

import base64
import gzip
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from focality.files import whole
from focality.report.comparison import comparison_figures, sensitivity_figure, stacked
from focality.report.curves import ALL, Curves
from focality.report.differences import difference_figures, differences
from focality.report.export import csv_text
from focality.report.figure import Figure
from focality.report.findings import findings
from focality.report.matching import comparable, seed_groups
from focality.report.prompt_figures import PromptStudy, prompt_figures
from focality.report.run_figures import control_figures, run_figures, seeds


@dataclass(frozen=True)
class Section:
    title: str
    figures: Sequence[Figure] = ()
    notes: Sequence[str] = ()
    table: pd.DataFrame | None = None


@dataclass(frozen=True)
class Report:
    """What a report shows. `sections` gives its figures, also for a notebook."""

    targets: Sequence[Curves]
    studies: Sequence[PromptStudy] = ()
    checks: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # "sensitivity" and "noise", if made

    @cached_property
    def compared(self) -> list[Curves]:
        return comparable(self.targets) if self.targets else []

    @cached_property
    def findings(self) -> pd.DataFrame:
        return findings(self.targets)

    @cached_property
    def differences(self) -> pd.DataFrame:
        return differences(self.compared)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Accuracy and the late layers' focality: in every epoch of one run, or for each target as compared."""
        targets = self.targets if len(self.targets) == 1 else self.compared
        keys = ["target", "tap", "score", "mask", "epoch", "task"]
        accuracy = stacked(targets, "accuracy").loc[lambda t: t["subset"] == ALL].rename(columns={"value": "accuracy"})
        late = stacked(targets, "by_band").loc[lambda t: t["band"] == "late"]
        groups = late.pivot(index=keys, columns="group", values="value")[late["group"].unique()]
        rows = pd.concat([accuracy[keys], late[keys]]).drop_duplicates().set_index(keys)
        return rows.join(accuracy.set_index(keys).filter(["accuracy", "baseline"])).join(groups).reset_index()

    @cached_property
    def caveats(self) -> list[str]:
        """Why something is missing or cannot be compared."""
        targets, caveats = self.targets, []
        if len({target.about.method for target in targets}) > 1:
            methods = "; ".join(f"{target.name} by {target.about.method}" for target in targets)
            caveats.append(f"Focality is not comparable, since the targets were probed differently: {methods}.")
        if any(target.probed for target in targets) and not self.compared[0].probed:
            caveats.append("No prompt was probed for all the targets, so their focality is not compared.")
        if targets and not targets[0].answers:
            caveats.append("There is no accuracy, since no prompt has an `answer`.")
        for task, probed in {task: probed for target in targets for task, probed in target.probed.items()}.items():
            if len(lacking := probed.prompts.index[~probed.prompts["roles"].str.contains("operator")]):
                caveats.append(
                    f"{len(lacking)} of the {len(probed.prompts)} prompts of task {task}, such as {lacking[0]!r}, have "
                    "no operator word, so the means of `operator` and `operand_operator` leave them out. "
                    "Give the task `operator_words`, or mark one as [[word|operator]]."
                )
        return caveats

    def sections(self) -> list[Section]:
        runs = [target for target in self.targets if target.is_run]
        sections = [Section(name, [seeds(group)]) for name, group in seed_groups(runs).items()]
        sections += [Section(f"Run {run.name}", run_figures(run), _notes(run)) for run in runs]
        if len(self.targets) == len(runs) == 1:
            sections.append(Section("At the last epoch", comparison_figures(self.compared, focality=False)))
        elif self.targets:
            title = "Side by side" if len(self.targets) > 1 else self.targets[0].name
            sections.append(Section(title, comparison_figures(self.compared), _comparison_notes(self.compared)))
        if len(self.differences):
            sections.append(Section("Differences", difference_figures(self.differences)))
        for model in (target for target in self.targets if target not in runs and target.probed):
            sections.append(Section(f"Controls for {model.name}", control_figures(model), _notes(model)))
        if "sensitivity" in self.checks and self.checks["sensitivity"]["value"].notna().any():
            sections.append(Section("Other methods", [sensitivity_figure(self.checks["sensitivity"])]))
        if "noise" in self.checks:
            note = "The largest difference from a float64 run. Effects of this size mean nothing."
            sections.append(Section("Rounding noise", notes=[note], table=self.checks["noise"]))
        for study in self.studies:
            answer = f"The model continues with “{study.continuation}”."
            sections.append(Section(f"{study.target} on “{study.text}”", prompt_figures(study), [answer]))
        return sections

    def write(self, path: Path) -> None:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("focality.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
        )
        environment.filters |= {"packed": _packed, "cell": cell}
        names = dict.fromkeys([*(t.name for t in self.targets), *(study.target for study in self.studies)])
        page = environment.get_template("page.html").render(
            title=", ".join(names),
            targets=self.targets,
            findings=self.findings,
            caveats=self.caveats,
            sections=self.sections(),
            plotly=get_plotlyjs(),
        )
        with whole(path) as scratch:
            scratch.write_text(page, encoding="utf-8")


def _packed(content: dict | pd.DataFrame) -> str:
    """Compressed, and so in an alphabet in which no prompt or name can end the element that holds it."""
    plain = csv_text(content) if isinstance(content, pd.DataFrame) else json.dumps(content, separators=(",", ":"))
    return base64.b64encode(gzip.compress(plain.encode(), 4, mtime=0)).decode()


def cell(value: object) -> object:
    """
    >>> cell(0.98765), cell(2.0), cell(0.00004), cell(float("nan"))
    ('0.988', '2.000', '4e-05', '–')
    """
    if pd.isna(value):
        return "–"
    return (f"{value:.0e}" if 0 < abs(value) < 0.001 else f"{value:.3f}") if isinstance(value, float) else value


def _notes(target: Curves) -> list[str]:
    notes = [
        f"Task {task}: {len(p.prompts)} prompt(s) of {p.prompts['template'].nunique()} template(s) are probed."
        for task, p in target.probed.items()
    ]
    if target.about.first_layer_is_blind:
        notes.append(
            f"Layer 1 of {target.name} is left out: it is read before any attention, so it sees only the last token."
        )
    return notes


def _comparison_notes(targets: Sequence[Curves]) -> list[str]:
    run = targets[0].run
    notes = [f"Accuracy is on {run.accuracy['answer'].count()} prompts and focality on {len(run.controls)}."]
    if len(targets) > 1:
        notes.append(
            "These are the prompts that all targets have and none was trained on; a run is shown at its last epoch."
        )
    return notes + [
        f"Layer 1 of {t.name} has seen no attention and is left out." for t in targets if t.about.first_layer_is_blind
    ]
