"""Greedy answers, on the prefix tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from focality.models import tree
from focality.models.kernels import full_precision
from focality.models.packed import PackedModel
from focality.models.team import Team
from focality.models.tokens import encode_examples
from focality.tasks.answers import MAX_ANSWER_TOKENS, is_complete
from focality.terminal import progress

MEMORY_BYTES = 2**29  # for the keys and values of one pack's prompts


def greedy_answers(
    model: nn.Module, tokenizer: Any, texts: Sequence[str], team: Team | None = None, label: str | None = None
) -> list[str]:
    """What the model writes after each text, up to its first complete number, the end token or 8 tokens."""
    if not texts:
        return []
    team, packed = team or Team(), PackedModel(model)
    rows = tree.padded([example.prompt for example in encode_examples(tokenizer, texts, [1] * len(texts))])
    order = tree.tree_order(rows)
    node_bytes = 2 * 4 * len(packed.blocks) * packed.config.hidden_size
    limit = max(256, min(2 * packed.pack_size, MEMORY_BYTES // node_bytes))
    parts = team.share(tree.divide_rows(tree.new_nodes(rows[order]).sum(1) + 1, limit))
    answers: dict[int, str] = {}
    with full_precision(packed.device), progress(label, len(parts)) as advance:
        for part in parts:
            answers |= zip(order[part].tolist(), _continue(packed, tokenizer, rows[order[part]]), strict=True)
            advance(1)
    answers = team.merge(answers)
    return [answers[i] for i in range(len(texts))]


def _continue(packed: PackedModel, tokenizer: Any, rows: np.ndarray) -> list[str]:
    written: list[list[int]] = [[] for _ in rows]
    texts = [""] * len(rows)
    memory: dict[int, list[Tensor]] = {}
    pack, active, nodes = tree.Pack.of(rows), np.arange(len(rows)), 0
    for _ in range(MAX_ANSWER_TOKENS):
        hidden = packed.hidden(pack, pack.leaves - nodes, memory)
        tokens = packed.logits(hidden).argmax(-1).cpu().numpy()
        going = tokens != tokenizer.eos_token_id
        for i in np.flatnonzero(going):
            row = active[i]
            written[row].append(int(tokens[i]))
            texts[row] = tokenizer.decode(written[row], clean_up_tokenization_spaces=False)
            going[i] = not is_complete(texts[row])
        if not going.any():
            break
        nodes += len(pack.tokens)
        pack, active = tree.Pack.continuing(pack.paths[going], tokens[going], nodes), active[going]
    return texts
