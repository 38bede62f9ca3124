"""Time and memory of the parts that have no peer. Memory is read from Linux's /proc."""

import gc
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from transformers import AutoModelForCausalLM, GPT2Config

from benchmarks import work
from focality import Interactions, Probe, load_task
from focality.models.hardware import seconds
from focality.tasks.sampling import Sampler


def _gib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**20


def cost(job: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and GiB at the peak above what was in use before."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _gib("VmRSS")
    return seconds(job), _gib("VmHWM") - before


def transform() -> dict[str, str]:
    scores = np.random.default_rng(0).random((24, 2**16))

    def job() -> None:
        game = Interactions(tuple("abcdefghijklmnop"), ("operand", "operator", "context", "context") * 4, scores)
        game.focality_by_type(), game.focality_by_order()

    return {"16 words, 24 layers": f"{np.median([seconds(job) for _ in range(9)]):.3f} s"}


def plan() -> dict[str, str]:
    probe = Probe(work.model_of(work.GPT2), work.tokenizer_of(work.GPT2))
    prompts = [problem.prompt for problem in work.two()]
    return {"145 two-operator prompts": "{:.1f} s, {:.2f} GiB".format(*cost(lambda: probe.plan(prompts).nodes))}


def memory(width: int) -> dict[str, str]:
    model = AutoModelForCausalLM.from_config(GPT2Config(n_embd=width, n_layer=8, n_head=2))
    probe = Probe(model, work.tokenizer_of(work.GPT2))
    prompt = "How much is the sum of 3 and 4 divided by the sum of 2 and 5 is"
    return {
        f"18 words, 8 layers, width {width}": "{:.0f} s, {:.2f} GiB".format(*cost(lambda: probe([prompt])[0].strengths))
    }


def half_precision() -> dict[str, str]:
    tokenizer, models = work.tokenizer_of(work.SMOL_LARGE), []

    def job() -> None:
        models.append(work.model_of(work.SMOL_LARGE, float32=False))
        Probe(models[0], tokenizer)(["How much is 4 times 2? Answer is", "How much is 7 plus 5? Answer is"])

    time, peak = cost(job)
    stored = sum(weight.nbytes for weight in models[0].parameters()) / 2**30
    return {
        "SmolLM2-1.7B, loading and two prompts": f"{time:.0f} s, {peak - stored:.2f} GiB above its {stored:.2f} GiB"
    }


def data() -> dict[str, str]:
    sample = Sampler(work.two())
    return {f"{n:,} samples": f"{seconds(lambda n=n: sample(load_task('two'), n)):.1f} s" for n in (29_000, 290_000)}
