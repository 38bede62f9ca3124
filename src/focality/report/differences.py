"""How targets differ from the first, prompt by prompt. Runs that differ only in seed count as one target."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from focality.games.focality import BANDS, SUMMARIES
from focality.report.charts import Panel, bars
from focality.report.curves import Curves
from focality.report.figure import Figure
from focality.report.findings import seed_groups
from focality.report.run_figures import by_task
from focality.report.statistics import Estimate, estimate

_KEYS = ["task", "band", "measure"]
COLUMNS = ["target", "minus", *_KEYS, *Estimate._fields, "seeds_low", "seeds_high"]


def differences(compared: Sequence[Curves]) -> pd.DataFrame:
    """`compared` come from `comparable`. Focality is left out where the methods differ."""
    sides, rows = list(_sides(compared).items()), []
    for name, runs in sides[1:]:
        minus, firsts = sides[0]
        alike = runs[0].about.method == firsts[0].about.method
        if not (runs[0].answers or (alike and runs[0].probed)):
            continue
        theirs, ours = (pd.concat([_by_prompt(run, alike) for run in side], axis=1) for side in (firsts, runs))
        both = pd.concat({"ours": ours, "theirs": theirs}, axis=1).dropna()
        for key, table in both.groupby(_KEYS, sort=False):
            a, b = table["ours"].to_numpy(), table["theirs"].to_numpy()
            found = estimate(a.mean(1) - b.mean(1), table.index.get_level_values("template").to_numpy())
            pairs = np.subtract.outer(a.mean(0), b.mean(0))
            seeds = (pairs.min(), pairs.max()) if pairs.size > 1 else (np.nan, np.nan)
            rows.append((name, minus, *key, *(part.item() for part in found), *seeds))
    return pd.DataFrame(rows, columns=COLUMNS)


def _sides(targets: Sequence[Curves]) -> dict[str, list[Curves]]:
    grouped = {run: (name, runs) for name, runs in seed_groups(targets).items() for run in runs}
    return dict(grouped.get(target, (target.name, [target])) for target in targets)


def _by_prompt(target: Curves, focality: bool) -> pd.Series:
    parts = {
        key: pd.Series(values, pd.MultiIndex.from_arrays([prompts["template"], prompts.index]))
        for key, prompts, values in _measures(target, focality)
    }
    return pd.concat(parts, names=_KEYS)


def _measures(target: Curves, focality: bool) -> Iterator[tuple[tuple[str, str, str], pd.DataFrame, np.ndarray]]:
    for task, answers in target.answers.items():
        yield (task, "", "accuracy"), answers.prompts, answers.correct[:, -1]
    for task, probed in target.probed.items() if focality else ():
        for band in BANDS:
            for group, values in zip(SUMMARIES, probed.in_bands(band)[:, -1].T, strict=True):
                yield (task, band, group), probed.prompts, values


def difference_figures(table: pd.DataFrame) -> list[Figure]:
    marks = {"seeds_low": "least between two seeds", "seeds_high": "greatest between two seeds"}
    figures = []
    for task, rows in by_task(table):
        panels = [
            Panel(f"R and κ in the {band} layers" if band else "Accuracy", part, "Difference")
            for band, part in rows.groupby("band", sort=False)
        ]
        caption = (
            "Paired by prompt, so a difference can be clear where the targets' own intervals overlap. Whiskers are "
            "95% intervals over templates. They do not cover the luck of a training run: for that, give several seeds."
        )
        title = f"Task {task}: the difference from {rows['minus'].iloc[0]}"
        spec = bars(panels, "measure", "target", 2, marks=marks)
        figures.append(Figure(f"differences-{task}", title, caption, spec, rows))
    return figures
