"""`arithmetic=auto` and plain float32 against a whole probe in float64, for the noisiest model that we know."""

import numpy as np

from benchmarks import work
from focality import Probe
from focality.models.hardware import seconds

PROMPTS = ["How much is 4 times 2? Answer is", "What is the sum of 3 and 4 multiplied by 2? The answer is"]


def precision() -> dict[str, str]:
    model, tokenizer, found = work.model_of(work.PYTHIA), work.tokenizer_of(work.PYTHIA), {}
    for prompt in PROMPTS:
        games = []
        for arithmetic in "float64", "float32", "auto":
            probe = Probe(model, tokenizer, arithmetic=arithmetic)
            time = seconds(lambda probe=probe, games=games, prompt=prompt: games.extend(probe([prompt])))
            exact, game = games[0], games[-1]  # layer 1 is blind
            by_type = np.abs(game.strengths.by_type() - exact.strengths.by_type())[1:].max()
            by_order = np.abs(game.focality_by_order() - exact.focality_by_order())[1:].max()
            work.require(arithmetic != "auto" or (by_type < 0.003 and by_order < 0.01), "auto is beyond the bounds")
            found[f"{len(game.words)} words, {arithmetic}"] = (
                f"{time:.1f} s, R off by {by_type:.1g}, κ by {by_order:.2g}"
            )
    return found
