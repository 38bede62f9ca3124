"""The maps of patching."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from focality.models.tap_names import head_of
from focality.probe.patch_pairs import LAST_TOKEN, OTHER_WORDS
from focality.probe.patch_tables import Patching
from focality.report.axes import named
from focality.report.captions import by_task
from focality.report.chart import Chart, Panel
from focality.report.figure import Figure
from focality.report.heat_chart import heat_maps
from focality.stats import patch_maps

ARRIVAL = "The first layer whose output at the last token carries half of each factor, and that layer's share"
_CHANGE = "This is the change of each share, paired, on the pairs that both keep. Red is more, and blue is less."
_SHARE = (
    "Dark red is 1: the donor's activation there moves the model all the way to the donor's answer. White is no "
    "effect, and blue moves it away. Each panel's donors differ in the factor that it names. "
    "Point at a cell for its interval."
)


@dataclass(frozen=True)
class PatchStudy:
    target: str
    found: Patching
    is_change: bool = False

    def minus(self, earlier: "PatchStudy") -> "PatchStudy":
        return PatchStudy(f"{self.target} − {earlier.target}", self.found.minus(earlier.found), is_change=True)

    @cached_property
    def arrival(self) -> pd.DataFrame | None:
        table = patch_maps.arrival(self.by_place)
        return None if self.is_change or table.empty else table

    @cached_property
    def by_place(self) -> pd.DataFrame:
        return patch_maps.by_place(self.found.patches)

    @cached_property
    def by_word(self) -> pd.DataFrame:
        return patch_maps.by_word(self.found.patches)

    @property
    def notes(self) -> list[str]:
        reasons = self.found.pairs["left_out"]
        used = f"{reasons.isna().sum()} of {len(reasons)} pairs of a prompt and a donor are patched."
        return [used, *(f"{count} left out: {reason}" for reason, count in reasons.value_counts().items())]


def patch_figures(study: PatchStudy) -> list[Figure]:
    figures = []
    for task, rows in by_task(study.by_place):
        is_head = rows["site"].map(head_of).notna()
        if not is_head.all():
            words = study.by_word[(study.by_word["task"] == task) & study.by_word["site"].isin(rows["site"][~is_head])]
            figures += [_places(task, rows[~is_head]), _words(task, words)]
        if is_head.any():
            figures.append(_heads(task, rows[is_head & (rows["place"] == LAST_TOKEN)]))
    return [replace(figure, caption=_CHANGE) for figure in figures] if study.is_change else figures


def _places(task: str, table: pd.DataFrame) -> Figure:
    last = {"operator": 1, OTHER_WORDS: 2, LAST_TOKEN: 3}
    places = sorted(table["place"].unique(), key=lambda place: (last.get(place, 0), place))
    chart = _maps(table.assign(column=pd.Index(places).get_indexer(table["place"])), dict(enumerate(places)), "place")
    return Figure(f"patching-{task}", f"Task {task}: patching by layer and place", _SHARE, chart, table)


def _words(task: str, table: pd.DataFrame) -> Figure:
    """The template with the most pairs is drawn, and the table has all."""
    template = table[table["layer"] == 1].groupby("template", sort=False)["prompts"].sum().idxmax()
    shown = table[table["template"] == template].drop_duplicates(["factor", "site", "layer", "word"])
    chart = _maps(shown.assign(column=shown["word"]), dict(zip(shown["word"], shown["text"], strict=True)), "word")
    caption = f"{_SHARE} For another template, use --templates, or see the CSV."
    return Figure(f"patching-words-{task}", f"Template {template}: patching by layer and word", caption, chart, table)


def _heads(task: str, table: pd.DataFrame) -> Figure:
    heads = table["site"].map(head_of).astype(int)
    chart = _maps(table.assign(column=heads, site="heads"), {head: head for head in heads.unique().tolist()}, "head")
    return Figure(
        f"patching-heads-{task}", f"Task {task}: patching single heads at the last token", _SHARE, chart, table
    )


def _maps(table: pd.DataFrame, labels: dict[int, Any], across: str) -> Chart:
    panels = []
    for factor, of_factor in table.groupby("factor", sort=False):
        for i, (site, rows) in enumerate(of_factor.groupby("site", sort=False)):
            starts_row = i == 0 and table["site"].nunique() > 1
            panels.append(Panel(f"Factor {factor}: {site}", rows, "Share", 0, (-1, 1), starts_row=starts_row))
    names = {column: str(label).strip(" ") or "␣" for column, label in labels.items()}
    return heat_maps(panels, named("column", names, across.capitalize(), tickangle=-60), "layer", 3)
