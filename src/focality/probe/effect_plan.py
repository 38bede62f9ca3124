"""The prompts that answer effects need, and which means over them. A plan needs no weights, so epochs reuse it.

Take "8 plus 7", whose target is 15. For the set {operation, a}, the score is the mean probability of 15 after
"8 plus 1" to "8 plus 9": the factors in the set are the problem's own, and the rest come from each donor in turn.
The donors are the whole grid, or a few points of it.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from focality.errors import InputError
from focality.models import tree
from focality.models.comparison import Work
from focality.models.tokens import encode_asked, texts_of
from focality.probe.effect_settings import MAX_PROMPTS, NEEDS_A_TEMPLATE, EffectSettings
from focality.tasks.problem import Problem
from focality.tasks.wordings import Wording

POSITIVE = 1  # the answer that every prompt of a grid is cut for
CANDIDATE_POINTS = 30_000  # of a larger grid, so many are searched for targets


class Terms(NamedTuple):
    """Of the means. Each adds `weight` times the probability of a candidate after a row to one mean."""

    row: np.ndarray  # in rising order
    candidate: np.ndarray
    mean: np.ndarray
    weight: np.ndarray

    def of_rows(self, rows: slice) -> "Terms":
        start, stop = np.searchsorted(self.row, [rows.start, rows.stop])
        return Terms(*(field[start:stop] for field in self))


class Grid(NamedTuple):
    """For the problems of one wording and format."""

    wording: Wording
    name: str  # the same for grids that have the same prompts, donors and candidates, whatever the tokenizer
    members: list[int]  # their indices
    stem: list[int]
    rows: np.ndarray  # in tree order, behind the stem
    candidates: np.ndarray  # tokens, in rising order
    terms: Terms
    means: np.ndarray  # [members, 2**factors]: which mean is the score of each set

    @property
    def nodes(self) -> np.ndarray:
        """That each row adds."""
        return tree.new_nodes(self.rows).sum(1)


class EffectPlan:
    """Each problem is a member of a grid, or is in `left_out` with the reason."""

    def __init__(self, tokenizer: Any, problems: Sequence[Problem], settings: EffectSettings) -> None:
        self._tokenizer, self.problems, self.settings = tokenizer, list(problems), settings
        self.grids: list[Grid] = []
        self.left_out: dict[int, str] = {}
        alike: dict[object, list[int]] = {}
        for index, problem in enumerate(problems):
            if problem.origin:
                alike.setdefault((problem.origin.wording.key, problem.space, problem.format.digest), []).append(index)
            else:
                self.left_out[index] = NEEDS_A_TEMPLATE
        for indices in alike.values():
            self._add(indices)
        self.nodes = sum(len(grid.stem) + int(grid.nodes.sum()) for grid in self.grids)

    @property
    def work(self) -> Work:
        """With the rows of each length, and that with the highest token."""
        rows, tokens = [], 0
        for grid in self.grids:
            lengths = tree.lengths(grid.rows)
            tokens += int(lengths.sum()) + len(lengths) * len(grid.stem)
            chosen = [*np.unique(lengths, return_index=True)[1], grid.rows.max(1).argmax()]
            rows += [grid.stem + grid.rows[i, : lengths[i]].tolist() for i in chosen]
        return Work("Measuring answer effects", rows, self.nodes, lambda: tokens / self.nodes)

    def _add(self, indices: list[int]) -> None:
        like = self.problems[indices[0]]
        assert like.origin is not None
        wording, targets = like.origin.wording, self._own_targets(indices)
        candidates = np.unique([*targets.values(), *self._candidates(wording, like)])
        if len(candidates) < 2:
            self.left_out |= dict.fromkeys(targets, "All the answers of its wording begin with the same token.")
        if len(candidates) < 2 or not targets:
            return
        origins = [self.problems[index].origin for index in targets]
        own = np.array([origin.point for origin in origins if origin])
        is_whole = wording.size <= self.settings.max_grid
        donors = wording.grid() if is_whole else wording.draw(self.settings.donors)
        points, terms, means = _means(wording, own, np.searchsorted(candidates, list(targets.values())), donors)
        stem, rows = self._rows(wording, points, like)
        order = tree.tree_order(rows)
        terms = terms._replace(row=np.argsort(order).astype(np.int32)[terms.row])
        by_row = np.argsort(terms.row, kind="stable")
        terms = Terms(*(field[by_row] for field in terms))
        texts = sorted(texts_of(self._tokenizer, candidates[:, None].tolist()))
        name = hashlib.sha256(repr((wording.key, texts)).encode()).hexdigest()[:10]
        name += "" if is_whole else f", {len(donors)} donors"
        self.grids.append(Grid(wording, name, list(targets), stem, rows[order], candidates, terms, means))

    def _own_targets(self, indices: list[int]) -> dict[int, int]:
        found = dict(zip(indices, self._targets([self.problems[index] for index in indices]), strict=True))
        for index in (index for index, target in found.items() if target is None):
            self.left_out[index] = "Its answer does not begin at the token where a positive one would."
        return {index: target for index, target in found.items() if target is not None}

    def _candidates(self, wording: Wording, like: Problem) -> list[int]:
        """The targets of the grid's valid problems. One problem stands for all of its template and answer."""
        is_small = wording.size <= max(CANDIDATE_POINTS, self.settings.max_grid)
        solved = wording.solved(wording.grid() if is_small else wording.draw(CANDIDATE_POINTS))
        distinct = {(point[0], answer): point for point, answer in solved}
        problems = [wording.problem(point, answer, like) for (_, answer), point in distinct.items()]
        return [target for target in self._targets(problems) if target is not None]

    def _targets(self, problems: Sequence[Problem]) -> list[int | None]:
        """None for a problem that is not cut as for a positive answer."""
        positive = [Problem(p.source, POSITIVE, space=p.space, format=p.format) for p in problems]
        pairs = zip(encode_asked(self._tokenizer, problems), encode_asked(self._tokenizer, positive), strict=True)
        return [own.target if own.ids == usual.ids else None for own, usual in pairs]

    def _rows(self, wording: Wording, points: np.ndarray, like: Problem) -> tuple[list[int], np.ndarray]:
        problems = [wording.problem(point, POSITIVE, like) for point in points.tolist()]
        return tree.with_stem([np.array(asked.ids, np.int32) for asked in encode_asked(self._tokenizer, problems)])


def _means(
    wording: Wording, own: np.ndarray, targets: np.ndarray, donors: np.ndarray
) -> tuple[np.ndarray, Terms, np.ndarray]:
    """The distinct points to run, the terms over them, and for each problem and set its mean."""
    factors, weights = list(wording.factors), wording.weights(donors)
    points, terms, means = list[np.ndarray](), list[Terms](), list[np.ndarray]()
    first_point = first_mean = 0
    for subset in range(1 << len(factors)):
        is_resampled = np.zeros(own.shape[1], bool)
        is_resampled[[column for bit, column in enumerate(factors) if not subset >> bit & 1]] = True
        kept, kept_of_problem = _distinct(own * ~is_resampled)
        rests, rest_of_donor = _distinct(donors * is_resampled)
        if len(donors) < wording.size and first_point + len(kept) * len(rests) > MAX_PROMPTS:
            raise InputError(
                f"The answer effects of task {wording.task.name} need over {MAX_PROMPTS:,} prompts. Use fewer donors "
                "or held-out prompts, or leave them out with effects.tasks=[] or --no-effects."
            )
        points.append((kept[:, None] + rests).reshape(-1, own.shape[1]))  # [kept × rests, columns]

        # Problems share a mean if they agree on the set's factors and on the target.
        asked, mean_of_problem = _distinct(np.column_stack([kept_of_problem, targets]))
        mean, rest = np.indices((len(asked), len(rests)), np.int32).reshape(2, -1)
        row = first_point + asked[mean, 0] * len(rests) + rest
        weight = np.bincount(rest_of_donor, weights)[rest]
        terms.append(Terms(row, asked[mean, 1].astype(np.int32), first_mean + mean, weight))
        means.append(first_mean + mean_of_problem)
        first_point, first_mean = first_point + len(points[-1]), first_mean + len(asked)
    distinct, row_of_point = _distinct(np.vstack(points))
    joined = Terms(*map(np.concatenate, zip(*terms, strict=True)))
    return distinct, joined._replace(row=row_of_point[joined.row]), np.column_stack(means)


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, place = np.unique(rows, axis=0, return_inverse=True)
    return distinct, place.ravel()
