"""Accuracy against batched `generate`."""

import copy
from typing import Any

import torch

from benchmarks import work
from focality.models.decoding import greedy_answers
from focality.models.hardware import seconds
from focality.tasks.answers import MAX_ANSWER_TOKENS, is_complete


def generate(model: Any, tokenizer: Any, texts: list[str], batch_size: int) -> list[str]:
    """Batched greedy `generate` on prompts sorted by length. Each row stops at its first complete number."""
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    order, answers = sorted(texts, key=lambda text: len(tokenizer.encode(text))), {}
    for start in range(0, len(order), batch_size):
        batch = order[start : start + batch_size]
        inputs = tokenizer(batch, return_tensors="pt", padding=True).to(model.device)

        def written(ids: torch.Tensor, width: int = inputs["input_ids"].shape[1]) -> list[str]:
            return tokenizer.batch_decode(ids[:, width:], skip_special_tokens=True)

        def stop(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([is_complete(text) for text in written(ids)], device=ids.device)

        end = tokenizer.eos_token_id
        options = {"max_new_tokens": MAX_ANSWER_TOKENS, "do_sample": False, "pad_token_id": end, "eos_token_id": end}
        answers |= zip(batch, written(model.generate(**inputs, stopping_criteria=[stop], **options)), strict=True)
    return [answers[text] for text in texts]


def accuracy(name: str) -> dict[str, str]:
    model, tokenizer = work.model_of(name), work.tokenizer_of(name)
    texts, answers = [problem.text for problem in work.one() + work.two()], {}
    our_time = seconds(lambda: answers.update(ours=greedy_answers(model, tokenizer, texts)))
    their_time, size = min(
        (seconds(lambda size=size: answers.update(theirs=generate(model, tokenizer, texts, size))), size)
        for size in (64, 160)
    )
    work.require(answers["ours"] == answers["theirs"], "the answers differ")
    return {
        "ours": f"{our_time:.1f} s for {len(texts)} prompts",
        "against generate": f"{their_time / our_time:.2f}× (batches of {size}, the same answers)",
    }
