"""Greedy answers, on the prefix tree."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from focality.journal import Arrays, Journal
from focality.models import tree
from focality.models.families import require_length
from focality.models.kernels import full_precision
from focality.models.packed import PackedModel
from focality.models.tokens import encode_examples
from focality.tasks.answers import MAX_ANSWER_TOKENS, is_complete
from focality.team import Team
from focality.terminal import progress

MEMORY_BYTES = 2**30  # for the keys and values of the prompts that are continued together
MAX_NODES = 2**14  # of those prompts and their answers, which bounds their activations too


def greedy_answers(
    model: nn.Module,
    tokenizer: Any,
    texts: Sequence[str],
    team: Team | None = None,
    label: str | None = None,
    journal: Journal | None = None,
) -> list[str]:
    """What the model writes after each text, up to its first complete number, the end token or 8 tokens."""
    if not texts:
        return []
    team, packed = team or Team(), PackedModel(model)
    rows, order = _sorted_rows(tokenizer, texts)
    node_bytes = 2 * 4 * len(packed.blocks) * packed.config.hidden_size
    limit = max(256, min(MAX_NODES, MEMORY_BYTES // node_bytes))
    parts = tree.divide_rows(tree.new_nodes(rows).sum(1) + MAX_ANSWER_TOKENS, limit)

    def answer(part: slice) -> Arrays:
        return {"written": np.array(json.dumps(_continue(packed, tokenizer, rows[part])))}

    answers: dict[int, str] = {}
    named = {f"answers {part.start}-{part.stop}": part for part in parts}
    with full_precision(packed.device), progress(label, len(parts)) as advance:
        for part, found in team.map(answer, named, journal or Journal()):
            answers |= zip(order[part].tolist(), json.loads(found["written"].item()), strict=True)
            advance(1)
    return [answers[i] for i in range(len(texts))]


def answer_nodes(config: Any, tokenizer: Any, texts: Sequence[str]) -> int:
    """About how many nodes it takes to answer these texts."""
    rows, _ = _sorted_rows(tokenizer, texts)
    require_length(config, rows.shape[1])
    return int(tree.new_nodes(rows).sum()) + len(texts) * MAX_ANSWER_TOKENS // 2


def _sorted_rows(tokenizer: Any, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    rows = tree.padded([example.prompt for example in encode_examples(tokenizer, texts, [1] * len(texts))])
    order = tree.tree_order(rows)
    return rows[order], order


def _stem_length(rows: np.ndarray) -> int:
    """For rows in tree order. It is rounded down, so that parts behind one fixed text tend to have the same stem."""
    first_length = np.count_nonzero(rows[0] != tree.PAD)
    shared = tree.common_length(rows[0, : first_length - 1].tolist(), rows[-1].tolist())
    return shared - shared % tree.LONG_STEM


def _continue(packed: PackedModel, tokenizer: Any, rows: np.ndarray) -> list[str]:
    """The prompts run pack by pack, and then all that are unfinished take each step together."""
    stem = _stem_length(rows)
    stem_memory = packed.stem_memory(rows[0, :stem].tolist())
    rows = rows[:, stem : np.count_nonzero((rows != tree.PAD).any(0))]
    parts = tree.divide_rows(tree.new_nodes(rows).sum(1), packed.pack_size)
    packs = [tree.Pack.of(rows[part], tree.block_behind(stem)) for part in parts]
    memory = stem_memory.with_room(sum(len(pack.tokens) for pack in packs) + MAX_ANSWER_TOKENS * len(rows))
    states, prompts = [], []
    for pack in packs:
        placed = pack.after(memory.nodes).behind(stem)
        prompts.append(placed.paths)
        states.append(packed.hidden(placed, pack.leaves, memory))
    hidden, paths, active = torch.cat(states), np.vstack(prompts), np.arange(len(rows))
    written: list[list[int]] = [[] for _ in rows]
    texts = [""] * len(rows)
    while True:
        tokens = packed.predictions(hidden).cpu().numpy()
        going = tokens != tokenizer.eos_token_id
        for i in np.flatnonzero(going):
            row = active[i]
            written[row].append(int(tokens[i]))
            texts[row] = tokenizer.decode(written[row], clean_up_tokenization_spaces=False)
            going[i] = len(written[row]) < MAX_ANSWER_TOKENS and not is_complete(texts[row])
        if not going.any():
            return texts
        pack, active = tree.Pack.continuing(paths[going], tokens[going], memory.nodes, stem), active[going]
        hidden, paths = packed.hidden(pack, np.arange(len(active)), memory), pack.paths
