"""The sections of a report, each under a question that a reader has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from focality.report.colours import Palette
from focality.report.comparison_figures import (
    compared_accuracy_figures,
    compared_focality_figures,
    difference_figures,
    overview,
)
from focality.report.effect_figures import compared_effect_figures, run_effect_figures
from focality.report.figure import Figure
from focality.report.forgetting_figures import accuracy_figures, change_figures, mistakes
from focality.report.labels import shortened
from focality.report.opening import model_name, stage_accuracy, target_accuracy, task_examples
from focality.report.patch_figures import ARRIVAL, PatchStudy, patch_figures
from focality.report.prompt_figures import PromptStudy, prompt_figures, rule_figures, sentence_figures
from focality.report.rule_figures import listed_rules, rule_summary
from focality.report.run_figures import MOST_STOPS, control_figures, focality_figures, stage_ends, timeline
from focality.report.word_figures import word_figures, word_notes
from focality.runs.readings import Reading
from focality.stats.curves import Curves
from focality.stats.model_story import comparison_story, model_story
from focality.stats.run_story import run_story
from focality.stats.seeds import with_seeds_joined
from focality.stats.sentences import Sentence, counted
from focality.stats.word_values import WordStudy

_EFFECTS, _FOCALITY = "Which layers hold the answer?", "Which words work together?"
_CONTROLS = "Is it the roles, or would any words do?"


@dataclass(frozen=True)
class Section:
    title: str
    figures: Sequence[Figure] = ()
    notes: Sequence[str] = ()
    table: pd.DataFrame | None = None
    reading: Reading | None = None
    sentences: Sequence[Sentence] = ()
    group: str = ""  # the target or the prompt that it is about, over its title in the table of contents

    @property
    def words(self) -> str:
        """What it says outside its figures."""
        columns = [] if self.table is None else list(self.table.columns)
        return "\n".join([self.title, *self.notes, *columns, *map(" ".join, self.sentences)])


def run_sections(name: str, seeds: Sequence[Curves], changes: pd.DataFrame, palette: Palette) -> list[Section]:
    """For a run or a timeline. A set of seeds gets only those that it has together."""
    run, has_stages = seeds[0], bool(seeds[0].about.stages)
    sentences = run_story(seeds)
    notes = [_intervals_note(seeds) + _one_template_note(run)] if sentences else []
    first = Section("What happened?", [timeline(seeds, palette)], notes, stage_accuracy(seeds), sentences=sentences)
    changed = Section("What did each stage change?" if has_stages else "What changed?", change_figures(run, changes))
    if seeds[1:]:
        return _about(name, _subject(name, run), [first, changed])
    stops = run.thinned(MOST_STOPS)
    sections = [
        first,
        Section("What was learnt and forgotten?" if has_stages else "What was learnt?", accuracy_figures(run)),
        Section(_EFFECTS, run_effect_figures(run, stops)),
        Section(_FOCALITY, focality_figures(run, stops, palette), _probe_notes(run)),
        replace(changed, figures=[*changed.figures, *([stage_ends(stops)] if run.probed else [])]),
        Section(_CONTROLS, control_figures(stops, palette)),
    ]
    return _about(name, _subject(name, run), sections)


def last_moment_sections(last: Curves, palette: Palette) -> list[Section]:
    """For a run by itself, which no comparison shows at its end."""
    section = Section("How accurate is it at the end?", compared_accuracy_figures([last], palette))
    return _about(last.name, f"{_subject(last.name, last)}; {last.name_of(last.last_moment.epoch)}", [section])


def compared_sections(compared: Sequence[Curves], differences: pd.DataFrame, palette: Palette) -> list[Section]:
    """For `Comparison.compared`, which may be one model."""
    first, are_several = compared[0], len(compared) > 1
    sentences = (
        comparison_story(differences, len(with_seeds_joined(compared)) - 1) if are_several else model_story(first)
    )
    notes = task_examples(first)
    if sentences:
        notes.append(f"Brackets are 95% intervals over templates, and over any seeds.{_one_template_note(first)}")
    title = "How do they compare?" if are_several else "What was found?"
    table = target_accuracy(compared, differences) if are_several else None
    blind = [note for target in compared for note in _blind_notes(target)]
    sections = [
        Section(title, [overview(compared, palette)], [" ".join(notes)], table, sentences=sentences),
        Section("How often is the answer right?", compared_accuracy_figures(compared, palette)),
        Section(_EFFECTS, compared_effect_figures(compared, palette)),
        Section(_FOCALITY, compared_focality_figures(compared, palette), blind),
        Section("How does each differ from the first?", difference_figures(differences, palette)),
    ]
    if are_several:
        return _about("Side by side", f"{len(compared)} targets, on the same prompts", sections)
    return _about(first.name, _subject(first.name, first), sections)


def model_sections(model: Curves, palette: Palette) -> list[Section]:
    """What a model has by itself, also within a comparison."""
    sections = [
        Section("What does it answer instead?", list(filter(None, [mistakes(model)]))),
        Section(_CONTROLS, control_figures(model, palette), _probe_notes(model)),
    ]
    return _about(model.name, _subject(model.name, model), sections)


def patch_sections(study: PatchStudy) -> list[Section]:
    notes = study.notes if study.arrival is None else [*study.notes, f"{ARRIVAL}:"]
    figures = [replace(figure, subject=study.target) for figure in patch_figures(study)]
    return [Section("Where does each factor act?", figures, notes, study.arrival, group=f"Patching {study.target}")]


def prompt_sections(studies: Sequence[PromptStudy], palette: Palette) -> list[Section]:
    """For one prompt, with a study for each target."""
    sentences, with_rules = sentence_figures(studies, palette), [study for study in studies if study.rules]
    of_rules = rule_figures(with_rules, palette) if with_rules else []
    if len(studies) == 1:
        sections = _study_sections(studies[0], palette, sentences, of_rules)
    else:
        sections = [Section("Which sets do the targets share?", sentences)]
        sections += [Section("Which rules do the targets share?", of_rules)] if of_rules else []
        sections += [section for study in studies for section in _study_sections(study, palette)]
    return [replace(section, group=_prompt_name(studies[0].text)) for section in sections]


def _study_sections(
    study: PromptStudy, palette: Palette, sentences: Sequence[Figure] = (), of_rules: Sequence[Figure] = ()
) -> list[Section]:
    figures, notes = [*sentences, *prompt_figures(study, palette)], [*_reading_notes(study), *study.notes]
    sections = [Section(f"How does {study.target} read it?", figures, notes, reading=study.reading)]
    if rules := study.rules:
        title = f"Which rules does {study.target} follow at {study.where}?"
        table = listed_rules(rules)
        sections.append(Section(title, of_rules, [rule_summary(rules)], table if len(table) else None))
    return sections


def word_section(study: WordStudy, palette: Palette) -> Section:
    title, notes = f"What does each word add for {study.target}?", [*_reading_notes(study), *word_notes(study)]
    return Section(title, word_figures(study, palette), notes, reading=study.reading, group=_prompt_name(study.text))


def _reading_notes(study: PromptStudy | WordStudy) -> list[str]:
    return [f"The model continues with “{study.continuation}”.", f"Method: {study.method}."]


def _prompt_name(text: str) -> str:
    return f"“{shortened(text, 90)}”"


def _about(group: str, subject: str, sections: Sequence[Section]) -> list[Section]:
    """Those that have figures, with their target named in each."""
    return [
        replace(section, figures=[replace(figure, subject=subject) for figure in section.figures], group=group)
        for section in sections
        if section.figures
    ]


def _subject(name: str, target: Curves) -> str:
    model = model_name(target).rpartition("/")[2]
    if target.about.tuning == "scratch":
        model += " from scratch"
    return name if model in name or target.about.axis == "position" else f"{model}, {name}"


def _intervals_note(seeds: Sequence[Curves]) -> str:
    if len(seeds) > 1:
        return "Accuracy is the mean of the seeds. Brackets are 95% intervals over templates and seeds."
    if not seeds[0].about.stages:
        return "Brackets are 95% intervals over templates."
    return "Brackets are 95% intervals over templates. They speak of this run alone, and another seed may differ."


def _one_template_note(target: Curves) -> str:
    tables = {f"task {task}": prompts for task, prompts in target.answers.items()}
    tables |= {f"the focality of task {task}": probed.prompts for task, probed in target.probed.items()}
    narrow = [name for name, prompts in tables.items() if len(prompts) > 1 and prompts["template"].nunique() == 1]
    note = f" For {' and '.join(narrow)} they are over the prompts of one template, and another may differ."
    return note if narrow else ""


def _probe_notes(target: Curves) -> list[str]:
    counts = []
    for task, probed in target.probed.items():
        templates = counted(probed.prompts["template"].nunique(), "template")
        counts.append(f"Task {task} is probed on {counted(len(probed.prompts), 'prompt')} of {templates}.")
    return [" ".join(counts + _blind_notes(target))]


def _blind_notes(target: Curves) -> list[str]:
    note = f"Layer 1 of {target.name} is left out: it is read before any attention, so it sees only the last token."
    return [note] if target.about.first_layer_is_blind else []
