"""The score `answer_log_odds` against plain batches that put every layer through the head."""

from dataclasses import replace

import numpy as np
import torch

from benchmarks import reference, work
from focality import Interactions, Probe
from focality.models.hardware import seconds
from focality.models.tokens import mask_token


def lens() -> dict[str, str]:
    """The peer runs the first two prompts, scaled by rows."""
    model, tokenizer, problems = work.model_of(work.SMOL), work.tokenizer_of(work.SMOL), work.short_sums()
    probe, games, theirs = Probe(model, tokenizer, score="answer_log_odds"), list[Interactions](), []
    probe(problems[:1])
    our_time = seconds(lambda: games.extend(probe(problems)))
    contrasted = seconds(lambda: probe([replace(problem, contrast=0) for problem in problems]))

    @torch.no_grad()
    def plain() -> None:
        for prompt in reference.encode_prompts(tokenizer, problems[:2]):
            outputs = reference.features(model, reference.all_rows(prompt, mask_token(tokenizer, None)), "residual")
            odds = []
            for layer in model.model.norm(outputs).unbind(1):
                logits = model.lm_head(layer)
                chosen = logits[:, prompt.target].clone()
                logits[:, prompt.target] = -torch.inf
                odds.append(chosen - logits.logsumexp(1))
            theirs.append(torch.stack([row - row[0] for row in odds]).numpy())

    their_time = seconds(plain) * len(problems) / 2
    error = max(np.abs(game.scores - scores).max() for game, scores in zip(games, theirs, strict=False))
    work.require(error < 0.01, f"scores differ by {error}")
    return {
        "ours": f"{our_time:.1f} s for {len(problems)} prompts",
        "against plain batches": f"{their_time / our_time:.1f}×",
        "with a contrast": f"{contrasted:.1f} s",
    }
