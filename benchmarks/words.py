"""Shapley values of every word: their errors against an exact game, and their cost against shapiq and Captum."""

from collections.abc import Callable
from functools import partial
from itertools import combinations

import numpy as np
import shapiq
import torch

from benchmarks import reference, work
from benchmarks.probe import best_batch_size
from focality import Probe, Problem
from focality.games.estimates import CoalitionSample, Game
from focality.models.hardware import seconds
from focality.models.tokens import encode_probed, mask_token

SHORT = "Tom has 7 apples and gives 3 to Ann. How many are left? The answer is"
LONG = (
    "A baker makes 48 rolls every morning and sells them in bags of 6 for $4 a bag. On Monday she keeps one bag for "
    "her family, gives 12 rolls to the school next door, and sells all the rest before noon. If the flour cost her $9, "
    "how many dollars did she earn on that day? The answer is"
)
BUDGET, SEEDS = 2000, 3


def against_exact(name: str) -> dict[str, str]:
    """Over ten seeds, at the middle and the last layer."""
    [game] = Probe(work.model_of(name), work.tokenizer_of(name))([SHORT])
    n, layers = len(game.words), [len(game.scores) // 2 - 1, -1]
    pairs = [1 << i | 1 << j for i, j in combinations(range(n), 2)]
    exact = {"shapley": game.shapley_values()[layers], "pair": game.shapley_interaction_index(2)[layers][:, pairs]}
    results = {}
    for budget in 500, BUDGET:
        samples = [CoalitionSample(n, budget, seed) for seed in range(10)]
        found = [[s.estimates(game.scores[layer, s.kept @ (1 << np.arange(n))]) for layer in layers] for s in samples]
        for kind, truth in exact.items():
            errors = np.array([[getattr(each, f"{kind}_values") for each in own] for own in found]) - truth
            stated = np.array([[getattr(each, f"{kind}_errors") for each in own] for own in found])
            covered = np.mean(np.abs(errors) <= 2.093 * stated)  # Student's t for 19 degrees of freedom
            results[f"{kind}, budget {budget}"] = (
                f"values {_rms(truth):.4f}, errors {_rms(errors):.4f}, stated {_rms(stated):.4f}, {covered:.0%} covered"
            )
    return results


def against_peers(name: str) -> dict[str, str]:
    """An error is the spread between seeds. A peer is timed on plain batches, and its other seeds use our scores."""
    from captum import attr  # which the other benchmarks do without

    model, tokenizer = work.model_of(name), work.tokenizer_of(name)
    probe = Probe(model, tokenizer)
    n, plain = len(probe.words(LONG)), _plain_game(model, tokenizer)
    kept = CoalitionSample(n, BUDGET).kept[::20]
    work.require(np.abs(plain(kept) - probe.values(LONG, kept)[-1]).max() < 1e-4, "the scores differ")

    def ours(game: Game, seed: int) -> np.ndarray:
        sample = CoalitionSample(n, BUDGET, seed)
        return sample.estimates(game(sample.kept)).shapley_values

    def on_the_tree(kept: np.ndarray) -> np.ndarray:
        return probe.values(LONG, kept)[-1]

    def measure(estimator: Callable[[Game, int], np.ndarray], timed: Game) -> tuple[float, float, np.ndarray]:
        found = []
        time = seconds(lambda: found.append(estimator(timed, 0)))
        found += [estimator(on_the_tree, seed) for seed in range(1, SEEDS)]
        return time, _rms(np.std(found, 0, ddof=1)), np.mean(found, 0)

    our_time, our_error, our_values = measure(ours, on_the_tree)
    results = {"ours": f"{our_time:.1f} s for {n} words, error {our_error:.4f}"}
    peers = {
        "shapiq's KernelSHAP": partial(_shapiq, n),
        "Captum's KernelShap": partial(_captum, attr.KernelShap, BUDGET, n),
        "Captum's ShapleyValueSampling": partial(_captum, attr.ShapleyValueSampling, BUDGET // n, n),
    }
    for peer, estimator in peers.items():
        time, error, values = measure(estimator, plain)
        work.require(_rms(values - our_values) < 2 * (error + our_error), f"{peer} has other values")
        at_our_error = time / our_time * (error / our_error) ** 2
        results[peer] = f"{time:.1f} s ({time / our_time:.1f}×), error {error:.4f}; at our error {at_our_error:.1f}×"
    return results


def _plain_game(model: torch.nn.Module, tokenizer: object) -> Game:
    """The last layer's cosine, from the stock model without its head, at its best batch size."""
    [encoded] = encode_probed(tokenizer, [Problem(LONG)], by_word=True)
    owners, n = np.array(encoded.owners), max(encoded.owners) + 1

    def rows_of(kept: np.ndarray) -> torch.Tensor:
        return torch.tensor(np.where((owners < 0) | kept[:, owners], encoded.ids, mask_token(tokenizer, None)))

    size = best_batch_size(model, rows_of(np.ones((256, n), bool)))
    empty, full = reference.features(model, rows_of(np.array([[False] * n, [True] * n])))[:, -1:].split(1)

    def game(kept: np.ndarray) -> np.ndarray:
        found = [reference.features(model, rows)[:, -1:] for rows in rows_of(kept).split(size)]
        return reference.score(torch.cat([empty, *found, full]))[0, 1:-1]

    return game


def _shapiq(n: int, game: Game, seed: int) -> np.ndarray:
    found = shapiq.KernelSHAP(n, pairing_trick=True, random_state=seed).approximate(BUDGET, game)
    return np.array([found[(i,)] for i in range(n)])


def _captum(method: type, samples: int, n: int, game: Game, seed: int) -> np.ndarray:
    torch.manual_seed(seed)
    explainer = method(lambda kept: torch.tensor(game(kept.numpy() > 0.5), dtype=torch.float32))
    return explainer.attribute(torch.ones(1, n), n_samples=samples, perturbations_per_eval=512)[0].numpy()


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
