"""Runs the benchmarks, and stops if our results differ from a peer's."""

import argparse
import logging
import subprocess
import sys
import warnings
from fnmatch import fnmatch
from functools import partial

import transformers

from benchmarks import resources, size, words, work
from benchmarks.generation import accuracy
from benchmarks.instruments import effects, patching
from benchmarks.lens import lens
from benchmarks.precision import precision
from benchmarks.probe import probe
from benchmarks.sweep import sweep
from benchmarks.training import training
from benchmarks.waits import waits
from focality.models.hardware import pick_accelerator

BENCHMARKS = {
    "cpu/probe/slice": partial(probe, work.DISTILGPT2, work.benchmark_slice),
    "cpu/probe/480": partial(probe, work.DISTILGPT2, work.one),
    "cpu/probe/slice-smollm2": partial(probe, work.SMOL, work.benchmark_slice),
    "cpu/probe/two-operators": partial(probe, work.DISTILGPT2, work.short_two),
    "cpu/probe/alone": partial(probe, work.DISTILGPT2, work.alone),
    "cpu/probe/alone-smollm2": partial(probe, work.SMOL, work.alone),
    "cpu/probe/chat": partial(probe, work.SMOL_CHAT, work.in_chat),
    "cpu/probe/shots": partial(probe, work.SMOL, work.digits_after_shots),
    "cpu/probe/plain": partial(probe, work.HOOKED, work.benchmark_slice),
    "cpu/words/exact": partial(words.against_exact, work.DISTILGPT2),
    "cpu/words/peers": partial(words.against_peers, work.DISTILGPT2),
    "cpu/lens": lens,
    "cpu/effects": partial(effects, work.DISTILGPT2),
    "cpu/patching": partial(patching, work.SMOL, "*_2"),
    "cpu/precision": precision,
    "cpu/train/gpt2-one": partial(training, work.GPT2, "one"),
    "cpu/train/gpt2-two": partial(training, work.GPT2, "two"),
    "cpu/train/smollm2-one": partial(training, work.SMOL, "one"),
    "cpu/train/smollm2-two": partial(training, work.SMOL, "two"),
    "cpu/accuracy/gpt2": partial(accuracy, work.GPT2),
    "cpu/accuracy/smollm2": partial(accuracy, work.SMOL),
    "cpu/transform": resources.transform,
    "cpu/plan": resources.plan,
    "cpu/data": resources.data,
    "cpu/waits": waits,
    "cpu/size/prompts": size.many_prompts,
    "cpu/size/measurements": size.many_measurements,
    "cpu/size/players": size.twenty_players,
    "cpu/size/prefix": size.fixed_prefix,
    "cpu/size/cached": size.cached_checkpoint,
    "cpu/memory/narrow": partial(resources.memory, 32),
    "cpu/memory/wide": partial(resources.memory, 256),
    "cpu/memory/half-precision": resources.half_precision,
    "architectures": sweep,
    "gpu/probe/480": partial(probe, work.OPT_SHAPE, work.one),
    "gpu/probe/480-float32": partial(probe, work.OPT_SHAPE, work.one, "float32"),
    "gpu/probe/145": partial(probe, work.OPT_SHAPE, work.two),
    "gpu/train/two": partial(training, work.OPT_SHAPE, "two"),
    "gpu/train/two-eager": partial(training, work.OPT_SHAPE, "two", compile=False),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=" ".join(BENCHMARKS))
    parser.add_argument("names", nargs="*", default=["cpu"], help="benchmarks, or groups such as gpu or cpu/train")
    patterns = parser.parse_args().names
    names = [name for name in BENCHMARKS if any(fnmatch(name, p) or fnmatch(name, f"{p}/*") for p in patterns)]
    if not names:
        parser.error(f"no benchmark matches; there are: {' '.join(BENCHMARKS)}")
    if len(names) > 1:  # each gets a fresh process, so that none inherits another's memory
        sys.exit(max(subprocess.call([sys.executable, "-m", "benchmarks", name]) for name in names))
    if names[0].startswith("gpu") and pick_accelerator("auto") == "cpu":
        sys.exit(f"{names[0]} needs a CUDA device.")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    results = BENCHMARKS[names[0]]()
    print(names[0], *(f"  {key}: {value}" for key, value in results.items()), sep="\n", flush=True)


main()
