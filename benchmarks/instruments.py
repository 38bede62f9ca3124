"""Patching against plain hooks, and answer effects against the probe that they run beside."""

import numpy as np

from benchmarks import plain_hooks, work
from focality import Probe, held_out, load_task
from focality.models.hardware import seconds
from focality.probe.effect_plan import EffectPlan
from focality.probe.effect_settings import EffectSettings
from focality.probe.patch_pairs import Pair, find_pairs
from focality.probe.patch_sites import SITES


def patching(name: str, templates: str) -> dict[str, str]:
    """Both find every pair's gap, and patch those that are kept. The peer runs at the better of two batch sizes."""
    model, tokenizer = work.model_of(name), work.tokenizer_of(name)
    problems, found, theirs = held_out(load_task("one"), 1, [templates]), [], []
    our_time = seconds(lambda: found.append(Probe(model, tokenizer).patch(problems)))
    is_kept = found[0].pairs["left_out"].isna()
    planned = find_pairs(tokenizer, problems)
    pairs = [pair for pair, kept in zip(planned, is_kept, strict=True) if kept]
    gaps = seconds(lambda: list(plain_hooks.unpatched(model, [pair for pair in planned if isinstance(pair, Pair)])))
    their_time = gaps + min(
        seconds(lambda size=size: theirs.append(plain_hooks.shares(model, pairs, SITES, size))) for size in (32, 128)
    )
    error = np.abs(found[0].patches["value"] - plain_hooks.by_word(pairs, theirs[0])).max()
    work.require(error < 1e-3, f"the shares differ by {error}")
    return {
        "ours": f"{our_time:.1f} s for {len(pairs)} pairs",
        "against plain hooks": f"{their_time / our_time:.1f}×",
        "largest difference": f"{error:.0e}",
    }


def effects(name: str) -> dict[str, str]:
    """On the paper's 625 prompts. Their probe takes long, so it is timed on task one and scaled by nodes."""
    probe, problems = Probe(work.model_of(name), work.tokenizer_of(name)), [*work.one(), *work.two()]
    probe(["Warm up with 1 plus 2"])
    our_time = seconds(lambda: probe.answer_effects(problems))
    planning = seconds(lambda: EffectPlan(probe.tokenizer, problems, EffectSettings()))
    nodes, probe_nodes = EffectPlan(probe.tokenizer, problems, EffectSettings()).nodes, probe.plan(problems).nodes
    probe_time = seconds(lambda: probe(work.one())) * probe_nodes / probe.plan(work.one()).nodes
    return {
        "ours": f"{our_time:.1f} s for {nodes:,} nodes, {planning:.1f} s of it planning",
        "of the probe's nodes": f"{nodes / probe_nodes:.1%} of {probe_nodes:,}",
        "of the probe's time": f"{our_time / probe_time:.1%} of {probe_time:.0f} s",
    }
