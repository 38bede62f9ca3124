"""Every causal architecture of the installed transformers, built tiny, against its own forward pass."""

import copy
import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from benchmarks import reference, work
from benchmarks.architectures import ARCHITECTURES, tiny_config, tiny_model
from focality import InputError, Method, Probe
from focality.errors import one_line
from focality.models.adapters import with_lora
from focality.models.check import CheckedModel
from focality.models.comparison import Work
from focality.models.parts import Parts
from focality.models.tokens import Example
from focality.models.tree import padded
from focality.training.curriculum import Batch
from tests import tiny

PROMPTS = ["What is 15 plus 2? Answer is", "The sum of 3 and 4 is", "What is 15 plus 7? Answer is", "7"]
STEM = "[[" + "What is the sum? " * 8 + "|fixed]] "
TOLERANCE = 5e-4


def sweep(names: Sequence[str] = ARCHITECTURES) -> dict[str, str]:
    outcomes: dict[str, list[str]] = {"tree": [], "plain": [], "refused": [], "not built": [], "wrong": []}
    for name in names:
        for dtype in torch.float32, torch.bfloat16:
            outcome, detail = attempt(name, dtype)
            if dtype == torch.float32 or (outcome == "wrong" and name not in outcomes["wrong"]):
                outcomes[outcome].append(name)
            print(f"{name}, {dtype}: {outcome}. {detail}", flush=True)
    work.require(not outcomes["wrong"], f"wrong for {outcomes['wrong']}")
    return {outcome: f"{len(found)} ({' '.join(found)})" for outcome, found in outcomes.items()}


def attempt(name: str, dtype: torch.dtype) -> tuple[str, str]:
    try:
        model = tiny_model(tiny_config(name), experts_implementation="eager").to(dtype)
        exact = copy.deepcopy(model).float()
        exact(input_ids=torch.tensor([[5, 6, 7]]), use_cache=False)
    except Exception as error:
        return "not built", one_line(error)[:100]
    try:
        with redirect_stdout(io.StringIO()):
            probe = Probe(model, tiny.tokenizer())
            gaps = {"scores": _score_gap(probe, exact), "answers": _answer_gap(model, exact)}
            gaps["gradients"] = _gradient_gap(model)
    except InputError as error:
        return "refused", str(error)
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {one_line(error)[:200]}"
    assert probe.route is not None
    found = ", ".join(f"{name} {gap:.0e}" for name, gap in gaps.items())
    is_right = all(gap <= TOLERANCE for gap in gaps.values())
    return probe.route.path if is_right else "wrong", f"Off in {found}. {probe.route.reason}"


def _score_gap(probe: Probe, exact: Any) -> float:
    methods = [Method(score="log_odds"), *(Method(tap, "projection") for tap in Parts.of(exact).taps)]
    gaps = []
    for prompts in PROMPTS, [STEM + "2 plus 7 is"]:
        found = probe.compare(prompts, methods)
        for i, prompt in enumerate(reference.encode_prompts(probe.tokenizer, prompts)):
            expected = _scores(exact, reference.all_rows(prompt, 2))
            gaps += [np.abs(games[i].scores - expected[m.tap]).max() for m, games in zip(methods, found, strict=True)]
    return float(np.max(gaps))


def _answer_gap(model: Any, exact: Any) -> float:
    """Of the logits after rows that have grown by two tokens, behind a long start that they share."""
    rows = [[*range(100, 140), *end] for end in ([5, 6], [5, 7, 8], [9])]
    checked = CheckedModel(model)
    checked.check(Work("Accuracy", rows, np.inf, lambda: 1))
    forward = checked.forward_pass()
    with torch.no_grad():
        writing = forward.writing(padded(rows), 6)
        writing.extend(np.array([True, True, True]), np.array([11, 12, 13]))
        writing.extend(np.array([True, False, True]), np.array([14, 15]))
        grown = [*rows[0], 11, 14], [*rows[2], 13, 15]
        expected = torch.stack([exact(input_ids=torch.tensor([row]), use_cache=False).logits[0, -1] for row in grown])
        return float((forward.logits(writing.hidden) - expected).norm() / expected.norm())


def _gradient_gap(model: Any) -> float:
    """With LoRA on the default targets."""
    model = with_lora(model, rank=2, alpha=4, dropout=0)
    for weight in (weight for weight in model.parameters() if weight.requires_grad):
        weight.data.normal_(std=0.1)
    exact, examples = copy.deepcopy(model).float().eval(), [Example([5, 6, 7], [8, 2]), Example([5, 6, 9, 9], [10, 2])]
    checked, batch = CheckedModel(model), Batch.of(examples)
    checked.check(Work("Training", [prompt + answer for prompt, answer in examples], np.inf, lambda: 1))
    forward = checked.forward_pass(training=True)
    cross_entropy(
        forward.logits(forward.hidden(batch.rows, batch.places)), torch.tensor(batch.labels), reduction="sum"
    ).backward()
    for prompt, answer in examples:
        logits = exact(input_ids=torch.tensor([prompt + answer[:-1]]), use_cache=False).logits[0, -len(answer) :]
        cross_entropy(logits, torch.tensor(answer), reduction="sum").backward()
    ours, theirs = (torch.cat([w.grad.flatten() for w in m.parameters() if w.requires_grad]) for m in (model, exact))
    return float((ours - theirs).norm() / theirs.norm())


@torch.no_grad()
def _scores(model: Any, rows: torch.Tensor) -> dict[str, np.ndarray]:
    """By plain hooks on all rows at once. Only the parts' names come from the product, and the log-odds need none."""
    parts, features = Parts.of(model), {}

    def keep(tap: str, layer: int, value: Any) -> None:
        value = value if isinstance(value, torch.Tensor) else value[0]
        if value.shape[1:3] == rows.shape and value.shape[:2] != rows.shape:  # several streams, ahead of the rows
            value = value.movedim(0, 2)
        features.setdefault(tap, {}).setdefault(layer, value.reshape(*rows.shape, -1)[:, -1].clone())

    hooks = []
    for layer, block in enumerate(model.get_submodule(parts.blocks)):
        hooks.append(block.register_forward_hook(lambda _, __, output, layer=layer: keep("residual", layer, output)))
        for tap, paths in parts.sublayers.items():

            def before(_: Any, args: Any, kwargs: Any, tap: str = tap, layer: int = layer) -> None:
                keep(tap, layer, [*args, *kwargs.values()])

            hooks += [block.get_submodule(p).register_forward_pre_hook(before, with_kwargs=True) for p in paths[layer]]
    logits = model(input_ids=rows, attention_mask=torch.ones_like(rows), use_cache=False).logits[:, -1].double()
    for hook in hooks:
        hook.remove()
    token = logits[-1].argmax()
    odds = logits[:, token] - logits[:, torch.arange(logits.shape[1]) != token].logsumexp(1)
    scores = {
        tap: reference.score(torch.stack(list(found.values()), 1), "projection") for tap, found in features.items()
    }
    return scores | {"output": (odds - odds[0])[None].numpy()}
