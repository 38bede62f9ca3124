"""The scores of every subset of a measurement's prompts, as a table and as `Interactions` again."""

from collections.abc import Sequence

import pandas as pd

from focality.games.interactions import Interactions
from focality.runs.tables import ProbedPrompt, identity_columns
from focality.tasks.problem import Problem

BYTES = 8  # of a score: a narrower one would add noise to the high orders


def games_table(problems: Sequence[Problem], probed: Sequence[ProbedPrompt]) -> pd.DataFrame:
    columns = {
        "words": [list(problem.prompt.words) for problem in problems],
        "roles": [list(problem.prompt.roles) for problem in problems],
        "token_ids": [list(each.token_ids) for each in probed],
        **{name: [getattr(each, name) for each in probed] for name in ("sequence", "explained", "contrast", "scores")},
    }
    return pd.DataFrame(identity_columns(problems) | {name: pd.Series(v, dtype=object) for name, v in columns.items()})


def games_in(table: pd.DataFrame) -> dict[str, Interactions]:
    """By the text of their prompts."""
    games = {}
    for row in table.itertuples():
        scores = row.scores.reshape(-1, 1 << len(row.words))
        texts = [None if pd.isna(text) else text for text in (row.sequence, row.explained, row.contrast)]
        games[row.prompt] = Interactions(
            tuple(row.words), tuple(row.roles), scores, tuple(row.token_ids.tolist()), *texts
        )
    return games
