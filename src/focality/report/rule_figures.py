"""A prompt's AND and OR rules on the page."""

from collections.abc import Sequence

import pandas as pd

from focality.report.axes import named
from focality.report.chart import Panel
from focality.report.colours import Palette
from focality.report.figure import Figure
from focality.report.heat_chart import heat_maps
from focality.report.line_chart import lines
from focality.stats.rules import RuleSet, overlaps
from focality.stats.sentences import counted

LISTED = 20  # rules of a target


def listed_rules(rules: RuleSet) -> pd.DataFrame:
    table = rules.table().head(LISTED)
    return pd.DataFrame({"Rule": table["rule"], "Adds": table["effect"].map("{:+.3g}".format), "Type": table["type"]})


def rule_summary(rules: RuleSet) -> str:
    salient = len(rules.and_or.rules())
    if not salient:
        return "There is no rule, since masking does not move the score by more than the tolerance."
    listed = "They" if salient <= LISTED else f"The {LISTED} strongest"
    return (
        f"There {'is' if salient == 1 else 'are'} {counted(salient, 'salient rule')}, where plain interactions have "
        f"{counted(rules.salient_without_or, 'salient set')}. {listed} carry {rules.share(LISTED):.0%} of the strength "
        f"of all AND and OR effects. Only all of those together give every masked score, to within "
        f"{100 * rules.and_or.tolerance:g}% of the whole prompt's."
        + " Try a larger --tolerance for fewer."
        * (salient > LISTED)
    )


def strength_by_order(rule_sets: Sequence[RuleSet], palette: Palette) -> Figure:
    table = pd.concat([rules.by_order() for rules in rule_sets], ignore_index=True)
    panels = [Panel(f"{kind} rules", rows, "Summed strength", 0, scale="rules") for kind, rows in table.groupby("kind")]
    caption = (
        "Each point sums the strength of all effects of so many players, salient or not. That of one player counts as "
        "AND. Strength at low orders means that simple rules explain the score."
    )
    chart = lines(panels, "order", "target", 2, colours=palette.targets)
    return Figure("rules-by-order", "The strength of the rules by order", caption, chart, table)


def overlap(rule_sets: Sequence[RuleSet]) -> Figure:
    table, names = overlaps(rule_sets), dict(enumerate(rules.target for rules in rule_sets))
    number = {name: i for i, name in names.items()}
    cells = table.assign(row=table["target"].map(number), column=table["other"].map(number))
    across = named("column", names, "Target", 20, tickangle=-30)
    down = named("row", names, "Target", 20, autorange="reversed")
    chart = heat_maps([Panel("", cells, "Overlap", None, (0, 1))], across, down, 2, 200 + 14 * len(names))
    caption = (
        "A cell is the number of salient rules that both targets have, over the number that either has. "
        "It is 1 for the same rules and 0 for none in common. It does not look at their signs."
    )
    return Figure("rule-overlap", "The overlap of the salient rules", caption, chart, table)
