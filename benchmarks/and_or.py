"""AND-OR interactions of real games, against the published SGD and against HiGHS."""

import argparse
import time
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import linprog

from benchmarks import work
from focality import Probe, Problem, load_model
from focality.games import transforms
from focality.games.and_or import TOLERANCE, solve

PROBLEMS = {
    8: Problem("How much is 4 times 2? Answer is", answer=8),
    10: Problem("What is the sum of 7 and 5? Answer is", answer=12),
    12: Problem("Tom has 3 apples and buys 4 more. Now he has exactly", answer=7),
}
STEPS = 10_000
RATES = (1e-3, 3e-4, 1e-4, 3e-5, 1e-5)  # at the first step, for scores of at most 1
MOMENTUM = 0.9
MOBIUS_OF_ONE = np.array([[1.0, 0], [-1, 1]])  # the transform of n players is its nth Kronecker power


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def mobius_matrix(n: int) -> np.ndarray:
    return reduce(np.kron, [MOBIUS_OF_ONE] * n)


def schedule(rate: float) -> list[float]:
    return np.geomspace(rate, rate / 1000, STEPS).tolist()


def l1_of_split(gains: np.ndarray, p: np.ndarray, q: np.ndarray) -> float:
    """AND explains (gains + q) / 2 + p, and OR the rest. A single word's two effects are merged, as ours are."""
    and_effects = transforms.mobius((gains + q) / 2 + p)
    or_effects = -transforms.mobius(((gains + q) / 2 - p)[::-1])
    single = transforms.orders(transforms.player_count(gains)) == 1
    and_effects[single] += or_effects[single]
    or_effects[single] = 0
    return float(np.abs(and_effects[1:]).sum() + np.abs(or_effects[1:]).sum())


def published_sgd(gains: np.ndarray, rate: float) -> float:
    """The L1 norm that SGD reaches with dense matrices and torch's gradients, in float32."""
    matrix = torch.tensor(mobius_matrix(transforms.player_count(gains))[1:], dtype=torch.float32)
    v = torch.tensor(gains, dtype=torch.float32)
    allowance = TOLERANCE * abs(gains[-1])
    p, q = torch.zeros_like(v, requires_grad=True), torch.zeros_like(v, requires_grad=True)
    optimizer = torch.optim.SGD([p, q], rate, momentum=MOMENTUM)
    for step_rate in schedule(rate):
        optimizer.param_groups[0]["lr"] = step_rate
        optimizer.zero_grad()
        half = (v + q) / 2
        loss = (matrix @ (half + p)).abs().sum() + (matrix @ (half - p).flip(0)).abs().sum()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            q.clamp_(-allowance, allowance)
            p[0] = q[0] = 0
    return l1_of_split(gains, p.detach().numpy(), q.detach().numpy())


def fast_sgd(gains: np.ndarray, rate: float) -> float:
    """The same steps, with each transform as two small matrix products and the gradient written out."""
    n = transforms.player_count(gains)
    high, low = mobius_matrix(n // 2), mobius_matrix(n - n // 2)
    allowance = TOLERANCE * abs(gains[-1])
    split, velocity = np.zeros((2, 2, len(gains)))
    p, q = split
    for step_rate in schedule(rate):
        half = (gains + q) / 2
        parts = np.stack([half + p, (half - p)[::-1]]).reshape(2, len(high), len(low))
        signs = np.sign(high @ parts @ low.T)
        signs[:, 0, 0] = 0
        by_and, by_or = (high.T @ signs @ low).reshape(2, -1)
        velocity *= MOMENTUM
        velocity[0] += by_and - by_or[::-1]
        velocity[1] += (by_and + by_or[::-1]) / 2
        split -= step_rate * velocity
        q.clip(-allowance, allowance, out=q)
        split[:, 0] = 0
    return l1_of_split(gains, p, q)


def highs(gains: np.ndarray) -> float:
    """The least L1 norm alone, with no canonical optimum, in the formulation that HiGHS solved most reliably.

    A subset sum is split into one over the low players and one over the high, with free variables between the two.
    """
    n, size = transforms.player_count(gains), len(gains)
    low = sparse.kron(sparse.eye(1 << n // 2), np.abs(mobius_matrix(n - n // 2)), format="csr")
    high = sparse.kron(np.abs(mobius_matrix(n // 2)), sparse.eye(1 << n - n // 2), format="csr")
    one = sparse.eye(size)
    # Variables: A⁺, A⁻, O⁺, O⁻, the two partial sums, and q. O of ∅ costs nothing, and becomes minus the sum of O.
    matrix = sparse.bmat(
        [
            [low, -low, None, None, -one, None, None],
            [None, None, low, -low, None, -one, None],
            [None, None, None, None, high, -high[::-1], -one],
        ]
    )
    allowance = TOLERANCE * abs(gains[-1])
    bounds = np.repeat([[0, np.inf]] * 4 + [[-np.inf, np.inf]] * 2 + [[-allowance, allowance]], size, axis=0)
    bounds[[0, size, 6 * size]] = 0
    costs = np.repeat([1, 1, 1, 1, 0, 0, 0], size)
    costs[[2 * size, 3 * size]] = 0
    return linprog(costs, A_eq=matrix, b_eq=np.r_[np.zeros(2 * size), gains], bounds=bounds, method="highs-ipm").fun


def peers(gains: np.ndarray, our_l1: float) -> list[str]:
    """SGD gets its best rate for this game, and the search for that rate is not timed."""
    rate = min(RATES, key=partial(fast_sgd, gains))
    sgd_l1, sgd_time = timed(partial(published_sgd, gains, rate))
    _, fast_time = timed(partial(fast_sgd, gains, rate))
    optimum, highs_time = timed(partial(highs, gains))
    work.require(abs(our_l1 / optimum - 1) < 1e-4, f"our L1 is {our_l1}, and that of HiGHS {optimum}")
    return [f"{sgd_time:.1f} s", f"{fast_time:.2f} s", f"{sgd_l1 / our_l1:.2f}", f"{highs_time:.2f} s"]


def row(scores: np.ndarray, with_peers: bool) -> list[str]:
    gains = scores - scores[0]
    gains /= np.abs(gains).max()
    result, our_time = timed(partial(solve, gains))
    our_l1 = np.abs(result.and_effects).sum() + np.abs(result.or_effects).sum()
    ours = [f"{our_time:.2f} s", f"{result.gap:.0e}", str(len(result.rules()))]
    return ours + (peers(gains, our_l1) if with_peers else [""] * 4)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.and_or", description=__doc__)
    parser.add_argument("--players", type=int, nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--layers", type=int, nargs="+", default=[15, 30])
    parser.add_argument("--peers-up-to", type=int, default=10, help="at 12 players they take minutes a game")
    arguments = parser.parse_args()

    model, tokenizer = load_model(work.SMOL)
    solve(np.arange(4.0))  # so that no import is timed
    print("| Players | Score | Layer | Ours | Gap | Rules | SGD | Fast SGD | SGD's L1 over ours | HiGHS |")
    print("| --- " * 10 + "|")
    for n in arguments.players:
        for score in ("cosine", "answer_log_odds"):
            [x] = Probe(model, tokenizer, score=score)([PROBLEMS[n]])
            for layer in arguments.layers:
                cells = row(x.scores[layer - 1], with_peers=n <= arguments.peers_up_to)
                print("|", " | ".join([str(n), f"`{score}`", str(layer), *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
