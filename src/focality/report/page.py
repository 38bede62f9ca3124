"""The report: one HTML file that needs no network."""

import base64
import gzip
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import jinja2
import orjson
import pandas as pd
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from focality.files import whole
from focality.report.comparison_figures import comparison_figures, difference_figures, sensitivity_figure
from focality.report.csv_text import csv_bytes
from focality.report.figure import Figure
from focality.report.forgetting_figures import change_figures, mistakes
from focality.report.patch_figures import ARRIVAL, PatchStudy, patch_figures
from focality.report.prompt_figures import PromptStudy, prompt_figures
from focality.report.run_figures import control_figures, run_figures, seeds
from focality.runs.readings import Reading
from focality.stats.changes import Span, changes, stage_spans
from focality.stats.comparison import Comparison
from focality.stats.curves import Curves
from focality.stats.differences import differences
from focality.stats.findings import findings
from focality.stats.seeds import seed_groups, together_and_alone

_NUMPY = orjson.OPT_SERIALIZE_NUMPY


@dataclass(frozen=True)
class Section:
    title: str
    figures: Sequence[Figure] = ()
    notes: Sequence[str] = ()
    table: pd.DataFrame | None = None
    reading: Reading | None = None


@dataclass(frozen=True)
class Report(Comparison):
    """What a report shows. `sections` gives its figures, also for a notebook."""

    studies: Sequence[PromptStudy] = ()
    checks: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # "routes", "sensitivity" and "noise", if made
    patchings: Sequence[PatchStudy] = ()
    between: Sequence[Span] = ()  # the epochs whose change is shown; by default those around each stage

    @cached_property
    def findings(self) -> pd.DataFrame:
        return findings(self)

    @cached_property
    def differences(self) -> pd.DataFrame:
        return differences(self.compared)

    @cached_property
    def changes(self) -> dict[str, pd.DataFrame]:
        """For each set of seeds and each run, by its name."""
        found = {}
        for name, group in together_and_alone(self.targets).items():
            in_all = [span for span in stage_spans(group[0]) if all(span in stage_spans(run) for run in group)]
            found[name] = changes(group, self.between or in_all)
        return found

    def sections(self) -> list[Section]:
        runs = [target for target in self.targets if target.is_run]
        sections = [
            Section(name, [seeds(group), *change_figures(self.changes[name])])
            for name, group in seed_groups(runs).items()
        ]
        for run in runs:
            figures = [*run_figures(run), *change_figures(self.changes[run.name])]
            sections.append(Section(f"Run {run.name}", figures, _notes(run)))
        if len(self.targets) == len(runs) == 1:
            sections.append(Section("At the last epoch", comparison_figures(self.compared, by_layer=False)))
        elif self.targets:
            title = "Side by side" if len(self.targets) > 1 else self.targets[0].name
            sections.append(Section(title, comparison_figures(self.compared), _comparison_notes(self.compared)))
        if len(self.differences):
            sections.append(Section("Differences", difference_figures(self.differences)))
        for model in (target for target in self.targets if target not in runs):
            if figure := mistakes(model):
                sections.append(Section(f"Mistakes of {model.name}", [figure]))
        for each in self.patchings:
            notes = each.notes + [f"{ARRIVAL}:"] * (each.arrival is not None)
            sections.append(Section(f"Patching {each.target}", patch_figures(each), notes, each.arrival))
        for model in (target for target in self.targets if target not in runs and target.probed):
            sections.append(Section(f"Controls for {model.name}", control_figures(model), _notes(model)))
        if "sensitivity" in self.checks and self.checks["sensitivity"]["value"].notna().any():
            sections.append(Section("Other methods", [sensitivity_figure(self.checks["sensitivity"])]))
        if "noise" in self.checks:
            note = "The largest difference from a float64 run. Effects of this size mean nothing."
            sections.append(Section("Rounding noise", notes=[note], table=self.checks["noise"]))
        for study in self.studies:
            answer = f"The model continues with “{study.continuation}”."
            sections.append(
                Section(
                    f"{study.target} on “{study.text}”",
                    prompt_figures(study),
                    [answer, f"Method: {study.method}."],
                    reading=study.reading,
                )
            )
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
    plain = csv_bytes(content) if isinstance(content, pd.DataFrame) else orjson.dumps(content, option=_NUMPY)
    return Markup(base64.b64encode(gzip.compress(plain, 1, mtime=0)).decode())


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
    answered = sum(len(answers) for answers in targets[0].answers.values())
    probed = sum(len(task.prompts) for task in targets[0].probed.values())
    notes = [f"Accuracy is on {answered} prompts and focality on {probed}."]
    if len(targets) > 1:
        notes.append(
            "These are the prompts that all targets have and none was trained on; a run is shown at its last epoch."
        )
    return notes + [
        f"Layer 1 of {t.name} has seen no attention and is left out." for t in targets if t.about.first_layer_is_blind
    ]
