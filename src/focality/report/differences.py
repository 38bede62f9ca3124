"""How targets differ from the first, prompt by prompt. Runs that differ only in seed count as one target."""

from collections.abc import Sequence

import pandas as pd

from focality.games.focality import BANDS, SUMMARIES
from focality.report.charts import Panel, bars
from focality.report.curves import Curves, by_template
from focality.report.figure import Figure
from focality.report.matching import with_seeds_joined
from focality.report.run_figures import by_task
from focality.report.statistics import Estimate, estimate, estimate_change, with_seeds

_KEYS = ["task", "band", "measure"]


def differences(compared: Sequence[Curves]) -> pd.DataFrame:
    """`compared` come from `comparable`. Focality is left out where the methods differ."""
    sides, rows = list(with_seeds_joined(compared).items()), []
    for name, runs in sides[1:]:
        minus, firsts = sides[0]
        method = runs[0].about.method
        alike = method == firsts[0].about.method
        if not (runs[0].answers or (alike and runs[0].probed)):
            continue
        ours, theirs = (pd.concat([_by_prompt(run, alike) for run in side], axis=1) for side in (runs, firsts))
        both = pd.concat({"ours": ours, "theirs": theirs}, axis=1).dropna()
        for (task, band, measure), paired in both.groupby(_KEYS, sort=False):
            a, b = paired["ours"].to_numpy(), paired["theirs"].to_numpy()
            estimator = estimate if band else estimate_change
            found = estimator(a.mean(1) - b.mean(1), paired.index.get_level_values("template").to_numpy())
            numbers = (part.item() for part in with_seeds(found, [a.mean(0), b.mean(0)]))
            rows.append((name, minus, task, band, measure, *numbers, str(method) if band else ""))
    table = pd.DataFrame(rows, columns=["target", "minus", *_KEYS, *Estimate._fields, "method"])
    shares = table["measure"] == "accuracy"
    table.loc[shares, ["low", "high"]] = table.loc[shares, ["low", "high"]].clip(-1, 1)
    return table


def _by_prompt(target: Curves, focality: bool) -> pd.Series:
    parts = {(task, "", "accuracy"): by_template(a.correct[:, -1], a.prompts) for task, a in target.answers.items()}
    for task, probed in target.probed.items() if focality else ():
        for band in BANDS:
            for group, values in zip(SUMMARIES, probed.in_bands(band)[:, -1].T, strict=True):
                parts[task, band, group] = by_template(values, probed.prompts)
    return pd.concat(parts, names=_KEYS)


def difference_figures(table: pd.DataFrame) -> list[Figure]:
    caption = (
        "Paired by prompt, so a difference can be clear where the targets' own intervals overlap. Whiskers are 95% "
        "intervals over templates, and over seeds where there are several. They cannot show the luck of a single run."
    )
    figures = []
    for task, rows in by_task(table):
        panels = [
            Panel(f"R and κ in the {band} layers" if band else "Accuracy", part, "Difference")
            for band, part in rows.groupby("band", sort=False)
        ]
        title = f"Task {task}: the difference from {rows['minus'].iloc[0]}"
        figures.append(Figure(f"differences-{task}", title, caption, bars(panels, "measure", "target", 1), rows))
    return figures
