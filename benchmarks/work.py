"""The models and prompts that are timed."""

import sys
from functools import cache, lru_cache, partial
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, OPTConfig

from focality import Problem, load_task
from focality.models.loading import ModelSource
from focality.models.location import ModelLocation
from focality.tasks.problem import Format, as_problems
from focality.tasks.sampling import DataSettings, Selection, held_out, matches
from focality.tasks.shots import FormatSettings

DISTILGPT2, GPT2 = "distilbert/distilgpt2", "openai-community/gpt2"
SMOL, SMOL_LARGE = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-1.7B"
SMOL_CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PYTHIA = "EleutherAI/pythia-160m"
HOOKED = "distilgpt2 with a replaced forward, which takes plain batches"
OPT_SHAPE = "OPT-1.3B's shape"


@cache
def one() -> list[Problem]:
    return held_out(load_task("one"), 20)


@cache
def two() -> list[Problem]:
    return held_out(load_task("two"), 5)


def benchmark_slice() -> list[Problem]:
    return [problem for problem in one() if matches(problem.template, ["*_1", "*_2", "*_5"])]


def short_two() -> list[Problem]:
    return [problem for problem in two() if len(problem.prompt.words) <= 13]


def short_sums() -> list[Problem]:
    return [problem for problem in one() if problem.template == "add_5"]


def in_chat() -> list[Problem]:
    return as_problems(short_sums(), Format(chat=True))


def digits_after_shots() -> list[Problem]:
    selection = Selection(task=load_task("symbols", held_out_operands=[100, 999]), held_out=20, probe_prompts=20)
    [format] = FormatSettings(shots=4, digits=True).by_task([selection], DataSettings()).values()
    return selection.problems(format)[1]


def alone() -> list[Problem]:
    return [Problem("What is the result of 7 times 6? Answer is")]


@lru_cache(maxsize=1)
def tokenizer_of(name: str) -> Any:
    if name != OPT_SHAPE:
        return AutoTokenizer.from_pretrained(DISTILGPT2 if name == HOOKED else name)
    return AutoTokenizer.from_pretrained(GPT2, add_bos_token=True)  # OPT's pieces, and a start token like its own


def model_of(name: str, *, float32: bool = True) -> Any:
    """As stored, or in float32. OPT's shape has random float16 weights and is on the GPU."""
    if name == HOOKED:
        model = model_of(DISTILGPT2)
        model.lm_head.forward = partial(type(model.lm_head).forward, model.lm_head)
        return model
    if name != OPT_SHAPE:
        model = ModelSource(ModelLocation.find(name)).load()
        return model.float() if float32 else model
    torch.manual_seed(0)
    config = OPTConfig(hidden_size=2048, ffn_dim=8192, num_hidden_layers=24, num_attention_heads=32)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
    return model.float() if float32 else model


def require(condition: object, message: str) -> None:
    if not condition:
        sys.exit(f"The results disagree: {message}")
