"""The scores of a group of prompts, in the fastest arithmetic that keeps R and κ within their bounds.

What rounding does to κ depends on how strong a game's interactions are, which is known only once it has been run. So
everything runs in the fastest arithmetic, and a few of its rows also in float64. Where their difference, carried
through the Möbius transform, could be too much, those prompts run again in the next arithmetic.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from focality.games.transforms import mobius
from focality.journal import Journal
from focality.models.forward_pass import ForwardPass
from focality.models.tokens import Encoded
from focality.probe.method import Method
from focality.probe.plan import Plan
from focality.probe.scoring_pass import Scored, ScoringPass
from focality.team import Team
from focality.terminal import console, is_first_process

KAPPA_BOUND = 0.01  # R's error is at most about half of κ's prediction without its margin, so it meets 0.003 too
MARGIN = 4  # standard deviations
SUBSETS = 6  # of each sampled prompt, besides the empty and the full one
NODES_FOR_A_PROMPT = 20_000  # in a group, for each further prompt in its sample
MOST_PROMPTS = 16
Passes = Mapping[str, Callable[[], ForwardPass]]  # by arithmetic, the fastest first; of several, the last is float64
Errors = list[np.ndarray]  # for each method, [2, layers]: the spread of the scores' errors, and their mean


def predicted_error(scores: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """For each layer of a game [layers, 2**n], a bound for the error of κ.

    The full set's interaction adds up 2**n scores with alternating signs. Their own errors add up like a random walk,
    and an error that they share cancels. κ divides that interaction by the mean strength of all.
    """
    spread, shared = errors[:, : len(scores)]
    error = MARGIN * spread * np.sqrt(scores.shape[1]) + shared
    strength = np.abs(scores).max(1) / scores.shape[1]  # at least, and for few players that is enough to know
    if (error > KAPPA_BOUND / 10 * strength).any():
        strength = np.abs(mobius(scores)).mean(1)
    return error / np.maximum(strength, 1e-300)


@dataclass
class GroupScores:
    passes: Passes
    plan: Plan
    group: int
    methods: Sequence[Method]
    team: Team
    journal: Journal  # its pieces are named `group N/`

    def run(self, advance: Callable[[float], None]) -> tuple[list[list[Scored]], str, float | None]:
        """For each prompt and method, its game. Also the slowest arithmetic used, and the largest predicted error."""
        used, *slower = self.passes
        scoring = ScoringPass(self.passes[used](), self.plan.rows(self.group), self.methods)
        games = scoring.run(self.team, self.journal, f"group {self.group}/{used}", advance)
        if not slower:
            return games, used, None

        sample = self._sample()
        exact = self._sampled("float64", sample)
        errors = _errors([[game.scores[:, subsets] for game in games[i]] for i, subsets in sample.items()], exact)
        pending, depth, largest = list(range(len(games))), self.plan.layers, 0.0
        for arithmetic in slower:
            pending, depth, kept = self.team.from_first(partial(self._too_noisy, games, pending, errors, depth))
            largest = max(largest, kept)
            if not pending:
                break
            used = arithmetic
            self._run_again(games, pending, depth, arithmetic)
            if arithmetic != "float64":
                errors = _errors(self._sampled(arithmetic, sample), exact)
        return games, used, largest

    def _too_noisy(
        self, games: list[list[Scored]], among: list[int], errors: Errors, depth: int
    ) -> tuple[list[int], int, float]:
        """The prompts to run again, the layers that this takes, and the largest predicted error of all the rest."""
        predicted = np.stack([self._predicted(games[i], errors, depth) for i in among])  # [prompts, layers]
        is_noisy = ~(predicted <= KAPPA_BOUND)  # NaN too
        noisy = is_noisy.any(1)
        depth = int(np.flatnonzero(is_noisy.any(0)).max(initial=-1)) + 1
        predicted[noisy, :depth] = 0
        return np.array(among)[noisy].tolist(), depth, float(predicted.max())

    def _predicted(self, games: Sequence[Scored], errors: Errors, depth: int) -> np.ndarray:
        """For each of the first blocks, the worst among the methods. The output counts as the last block."""
        worst = np.zeros(depth)
        for method, game, its_errors in zip(self.methods, games, errors, strict=True):
            if method.tap != "output":
                worst = np.maximum(worst, predicted_error(game.scores[:depth], its_errors))
            elif depth == self.plan.layers:
                worst[-1:] = np.maximum(worst[-1:], predicted_error(game.scores, its_errors))
        return worst

    def _sample(self) -> dict[int, np.ndarray]:
        """Some subsets of the prompts with the most players, spread over the sizes, since errors depend on those."""
        prompts = self._prompts()
        count = min(MOST_PROMPTS, 1 + self.plan.rows(self.group).nodes // NODES_FOR_A_PROMPT)
        rng = np.random.default_rng(0)
        longest = sorted(rng.permutation(len(prompts)).tolist(), key=lambda i: -prompts[i].subsets)[:count]
        return {i: _some_subsets(prompts[i], rng) for i in longest}

    def _sampled(self, arithmetic: str, sample: Mapping[int, np.ndarray]) -> list[list[np.ndarray]]:
        """The first process's, so that all decide alike."""

        def compute() -> list[list[np.ndarray]]:
            rows = self.plan.some_rows(self.group, list(sample), list(sample.values()))
            scoring = ScoringPass(self.passes[arithmetic](), rows, self.methods)
            found = scoring.run(Team(), self.journal, f"group {self.group}/sample in {arithmetic}", lambda _: None)
            return [[game.scores for game in games] for games in found]

        return self.team.from_first(compute)

    def _run_again(self, games: list[list[Scored]], chosen: list[int], depth: int, arithmetic: str) -> None:
        forward, rows = self.passes[arithmetic](), self.plan.some_rows(self.group, chosen)
        forward.layers = depth
        share = rows.nodes * depth / (self.plan.rows(self.group).nodes * self.plan.layers)
        if share > 0.2 and is_first_process():
            console.print(
                f"Rounding could move κ by more than {KAPPA_BOUND}, so {len(chosen):,} prompt(s) run again in "
                f"{arithmetic}, up to layer {depth}."
            )
        within = [m for m, method in enumerate(self.methods) if method.tap != "output" or depth == self.plan.layers]
        scoring = ScoringPass(forward, rows, [self.methods[m] for m in within])
        # A journal may come from another device, which chose other prompts or layers.
        name = f"group {self.group}/{zlib.crc32(repr(chosen).encode())} again in {arithmetic} to {depth}"
        again = scoring.run(self.team, self.journal, name, lambda _: None)
        for i, found in zip(chosen, again, strict=True):
            for m, game in zip(within, found, strict=True):
                games[i][m].scores[: len(game.scores)] = game.scores
                games[i][m] = game._replace(scores=games[i][m].scores)

    def _prompts(self) -> list[Encoded]:
        return [self.plan.encoded[index] for index in self.plan.members[self.group]]


def _some_subsets(prompt: Encoded, rng: np.random.Generator) -> np.ndarray:
    """In rising order, from the empty set to the full one."""
    players = prompt.subsets.bit_length() - 1
    sizes = np.linspace(1, max(1, players - 1), SUBSETS).round().astype(int)
    drawn = [(1 << rng.permutation(players)[:size]).sum() for size in sizes]
    return np.unique([0, *drawn, prompt.subsets - 1])


def _errors(found: Sequence[Sequence[np.ndarray]], exact: Sequence[Sequence[np.ndarray]]) -> Errors:
    """From scores by prompt and method. Each layer gets the worst prompt's. The empty set's score has no error."""
    by_prompt = []
    for ours, theirs in zip(found, exact, strict=True):
        errors = [(first - second)[:, 1:] for first, second in zip(ours, theirs, strict=True)]
        by_prompt.append([np.stack([error.std(1), np.abs(error.mean(1))]) for error in errors])
    return [np.nan_to_num(np.max(of_method, 0), nan=np.inf) for of_method in zip(*by_prompt, strict=True)]
