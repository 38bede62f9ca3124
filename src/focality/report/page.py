"""The report: what it shows, and in which order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from focality.files import whole
from focality.report import html_file
from focality.report.colours import Palette
from focality.report.comparison_figures import sensitivity_figure
from focality.report.drawing import View
from focality.report.figure import Figure
from focality.report.figure_files import COLUMN, FORMATS, save_figures
from focality.report.labels import shortened
from focality.report.opening import Opening, models_opening, run_opening
from focality.report.page_controls import controls
from focality.report.patch_figures import PatchStudy
from focality.report.prompt_figures import PromptStudy
from focality.report.sections import (
    Section,
    compared_sections,
    last_moment_sections,
    model_sections,
    patch_sections,
    prompt_sections,
    run_sections,
    word_section,
)
from focality.stats.changes import Span, changes, shared_spans
from focality.stats.comparison import Comparison
from focality.stats.curves import Curves
from focality.stats.differences import differences
from focality.stats.findings import findings
from focality.stats.seeds import seed_groups, together_and_alone, with_seeds_joined
from focality.stats.word_values import WordStudy


@dataclass(frozen=True)
class Report(Comparison):
    """What a report shows. `sections` gives its figures, also for a notebook."""

    studies: Sequence[PromptStudy] = ()
    checks: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # "routes", "sensitivity" and "noise", if made
    patchings: Sequence[PatchStudy] = ()
    between: Sequence[Span] = ()  # the epochs whose change is shown; by default those around each stage
    word_studies: Sequence[WordStudy] = ()

    @cached_property
    def findings(self) -> pd.DataFrame:
        return findings(self)

    @cached_property
    def differences(self) -> pd.DataFrame:
        return differences(self.compared)

    @cached_property
    def changes(self) -> dict[str, pd.DataFrame]:
        """For each set of seeds and each run, by its name."""
        groups = together_and_alone(self.targets)
        return {name: changes(seeds, self.between or shared_spans(seeds)) for name, seeds in groups.items()}

    @cached_property
    def studies_by_prompt(self) -> list[list[PromptStudy]]:
        prompts: dict[tuple[object, ...], list[PromptStudy]] = {}
        for study in self.studies:
            prompts.setdefault((study.text, study.game.words, study.game.roles), []).append(study)
        return list(prompts.values())

    def sections(self) -> list[Section]:
        return list(self._sections)

    def figures(self) -> list[Figure]:
        return [figure for section in self._sections for figure in section.figures]

    def write(self, path: Path) -> None:
        """One HTML file that needs no network."""
        seeds = [run.name for runs in seed_groups(self.targets).values() for run in runs]
        layer = max((study.layer for study in self.studies), default=None)
        page = html_file.render(
            opening=self._opening,
            sections=self._sections,
            controls=controls(self.targets, self.figures(), layer),
            targets=self.targets,
            findings=self.findings,
            single_seeds=seeds,
            caveats=self.caveats,
        )
        with whole(path) as scratch:
            scratch.write_text(page, encoding="utf-8")

    def save_figures(
        self,
        folder: str | Path,
        only: str | Sequence[str] = (),
        *,
        formats: str | Sequence[str] = FORMATS,
        width: float = COLUMN,
        task: str | None = None,
        epoch: float | None = None,
        layer: int | None = None,
        overwrite: bool = False,
    ) -> list[Path]:
        """All figures as vector files, or `only` those of these names or patterns. `width` is in inches."""
        only, formats = ([each] if isinstance(each, str) else each for each in (only, formats))
        drawings = [figure.drawing for figure in self.figures()]
        return save_figures(drawings, Path(folder), only, formats, width, View(task, epoch, layer), overwrite)

    @cached_property
    def _one_run(self) -> tuple[str, list[Curves]] | None:
        """If all targets are one run or its seeds. The page then opens with its course, and not with a comparison."""
        groups = with_seeds_joined(self.targets)
        return next(iter(groups.items())) if len(groups) == 1 and self.targets[0].is_run else None

    @property
    def _close_ups(self) -> list[PromptStudy | WordStudy]:
        return [*self.studies, *self.word_studies]

    @property
    def _studied_texts(self) -> list[str]:
        return list(dict.fromkeys(study.text for study in self._close_ups))

    @cached_property
    def _opening(self) -> Opening:
        if self._one_run:
            return run_opening(*self._one_run)
        if self.targets:
            return models_opening(self.compared)
        names, texts = list(dict.fromkeys(study.target for study in self._close_ups)), self._studied_texts
        who = names[0] if len(names) == 1 else f"{len(names)} targets"
        heading = f"“{shortened(texts[0], 120)}”" if len(texts) == 1 else f"{len(texts)} prompts, close up"
        subsets = "every subset of its players" if self.studies else "a sample of the subsets of its words"
        return Opening(heading, f"Each prompt is run through {who}, with {subsets} masked.")

    @cached_property
    def _sections(self) -> list[Section]:
        studied = [(study.target, study.game.roles) for study in self.studies]
        palette = Palette.of(self.targets, studied + [(study.target, study.roles) for study in self.word_studies])
        runs = [
            section
            for name, seeds in together_and_alone(self.targets).items()
            for section in run_sections(name, seeds, self.changes[name], palette)
        ]
        if self._one_run and len(self.targets) == 1:
            sections = runs + last_moment_sections(self.compared[0], palette)
        else:
            compared = compared_sections(self.compared, self.differences, palette) if self.targets else []
            sections = runs + compared if self._one_run else compared + runs
        for model in (target for target in self.targets if not target.is_run):
            sections += model_sections(model, palette)
        for text in self._studied_texts:
            for studies in self.studies_by_prompt:
                sections += prompt_sections(studies, palette) if studies[0].text == text else []
            sections += [word_section(study, palette) for study in self.word_studies if study.text == text]
        for patching in self.patchings:
            sections += patch_sections(patching)
        return sections + self._check_sections()

    def _check_sections(self) -> list[Section]:
        sections = []
        if "sensitivity" in self.checks and self.checks["sensitivity"]["value"].notna().any():
            figure = sensitivity_figure(self.checks["sensitivity"])
            sections.append(Section("Does the method matter?", [figure], group="Checks"))
        if "noise" in self.checks:
            note = "This is the largest difference from a float64 run. Effects of this size mean nothing."
            sections.append(Section("How large is rounding noise?", (), [note], self.checks["noise"], group="Checks"))
        return sections
