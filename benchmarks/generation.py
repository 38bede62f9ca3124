"""Accuracy against batched `generate`."""

import copy
import re
from typing import Any

import torch

from benchmarks import work
from focality.models.check import CheckedModel
from focality.models.decoding import greedy_answers
from focality.models.hardware import seconds
from focality.tasks.answers import CUT, FIRST_TOKENS, SPARE_TOKENS, is_complete
from focality.tasks.problem import as_problems


def ours(model: Any, tokenizer: Any, texts: list[str]) -> list[str]:
    return [
        each.written.removesuffix(CUT) for each in greedy_answers(CheckedModel(model), tokenizer, as_problems(texts))
    ]


def generate(model: Any, tokenizer: Any, texts: list[str], batch_size: int) -> list[str]:
    """Batched greedy `generate` on prompts sorted by length. A row stops at its first complete number,
    or after 8 tokens without a digit.
    """
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    order, answers = sorted(texts, key=lambda text: len(tokenizer.encode(text))), {}
    for start in range(0, len(order), batch_size):
        batch = order[start : start + batch_size]
        inputs = tokenizer(batch, return_tensors="pt", padding=True).to(model.device)

        def written(ids: torch.Tensor, width: int = inputs["input_ids"].shape[1]) -> list[str]:
            return tokenizer.batch_decode(ids[:, width:], skip_special_tokens=True)

        def stop(ids: torch.Tensor, *_: Any, width: int = inputs["input_ids"].shape[1], **__: Any) -> torch.Tensor:
            late = ids.shape[1] - width >= FIRST_TOKENS
            ended = [is_complete(text) or (late and not re.search(r"\d", text)) for text in written(ids)]
            return torch.tensor(ended, device=ids.device)

        end = tokenizer.eos_token_id
        options = {"max_new_tokens": SPARE_TOKENS, "do_sample": False, "pad_token_id": end, "eos_token_id": end}
        answers |= zip(batch, written(model.generate(**inputs, stopping_criteria=[stop], **options)), strict=True)
    return [answers[text] for text in texts]


def accuracy(name: str) -> dict[str, str]:
    model, tokenizer = work.model_of(name), work.tokenizer_of(name)
    texts, answers = [problem.text for problem in work.one() + work.two()], {}
    # Each side gets the better of two runs. The first in a process also waits for the system to hand out memory.
    our_times = [seconds(lambda: answers.update(ours=ours(model, tokenizer, texts))) for _ in range(2)]
    our_time = min(our_times)
    their_time, size = min(
        (seconds(lambda size=size: answers.update(theirs=generate(model, tokenizer, texts, size))), size)
        for size in (64, 160)
    )
    work.require(answers["ours"] == answers["theirs"], "the answers differ")
    return {
        "ours": f"{our_time:.1f} s for {len(texts)} prompts (the first run took {our_times[0]:.1f} s)",
        "against generate": f"{their_time / our_time:.2f}× (batches of {size}, the same answers)",
    }
