"""Greedy answers, on the prefix tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from focality.journal import Arrays, Journal, from_array, to_array
from focality.models import tree
from focality.models.families import max_length, require_length
from focality.models.kernels import Memory, full_precision
from focality.models.packed import PackedModel, language_model
from focality.models.tokens import encode_examples, texts_of
from focality.tasks.answers import FIRST_TOKENS, Continuation, Grader
from focality.tasks.problem import Problem
from focality.team import Team
from focality.terminal import progress

MEMORY_BYTES = 2**30  # for the keys and values of the prompts that are continued together
MAX_NODES = 2**14  # of those prompts and their answers, which bounds their activations too


def greedy_answers(
    model: nn.Module,
    tokenizer: Any,
    problems: Sequence[Problem],
    team: Team | None = None,
    label: str | None = None,
    journal: Journal | None = None,
) -> list[Continuation]:
    """What the model writes after each prompt, up to an end token or until its `Grader` has seen enough."""
    if not problems:
        return []
    team, packed = team or Team(), PackedModel(model)
    prompts = [example.prompt for example in encode_examples(tokenizer, problems)]
    rows, order = _sorted_rows(prompts)
    graders = [problems[i].grader for i in order]
    node_bytes = 2 * 4 * len(packed.blocks) * packed.config.hidden_size
    limit = max(256, min(MAX_NODES, MEMORY_BYTES // node_bytes))
    parts = tree.divide_rows(tree.new_nodes(rows).sum(1) + [grader.usual_tokens for grader in graders], limit)
    decoder = _Decoder(packed, tokenizer, _end_tokens(model, tokenizer))

    def answer(part: slice) -> Arrays:
        return {"written": to_array(decoder.continuations(rows[part], graders[part]))}

    answers: dict[int, str] = {}
    named = {f"answers {part.start}-{part.stop}": part for part in parts}
    with full_precision(packed.device), progress(label, len(parts)) as advance:
        for part, found in team.map(answer, named, journal or Journal()):
            answers |= zip(order[part].tolist(), from_array(found["written"]), strict=True)
            advance(1)
    return [Continuation(read, answers[i]) for i, read in enumerate(texts_of(tokenizer, prompts))]


def answer_nodes(config: Any, tokenizer: Any, problems: Sequence[Problem]) -> int:
    """About how many nodes it takes to answer these problems."""
    rows, _ = _sorted_rows([example.prompt for example in encode_examples(tokenizer, problems)])
    require_length(config, rows.shape[1])
    return int(tree.new_nodes(rows).sum()) + sum(problem.grader.usual_tokens for problem in problems) // 2


def _end_tokens(model: nn.Module, tokenizer: Any) -> list[int]:
    generation = getattr(language_model(model), "generation_config", None)
    listed = getattr(generation, "eos_token_id", None)
    return [token for token in (tokenizer.eos_token_id, *np.ravel(np.array(listed)).tolist()) if token is not None]


def _sorted_rows(prompts: Sequence[list[int]]) -> tuple[np.ndarray, np.ndarray]:
    rows = tree.padded(prompts)
    order = tree.tree_order(rows)
    return rows[order], order


def _stem_length(rows: np.ndarray) -> int:
    """For rows in tree order. It is rounded down, so that parts behind one fixed text tend to have the same stem."""
    first_length = np.count_nonzero(rows[0] != tree.PAD)
    shared = tree.common_length(rows[0, : first_length - 1].tolist(), rows[-1].tolist())
    return shared - shared % tree.LONG_STEM


@dataclass(frozen=True)
class _Decoder:
    packed: PackedModel
    tokenizer: Any
    end_tokens: list[int]

    def continuations(self, rows: np.ndarray, graders: Sequence[Grader]) -> list[str]:
        """The prompts run pack by pack, and then all that are unfinished take each step together."""
        packed, stem = self.packed, _stem_length(rows)
        room = max_length(packed.config) - np.count_nonzero(rows != tree.PAD, axis=1)  # for each row's further nodes
        hidden, paths, memory = self._read(rows, stem, sum(grader.usual_tokens for grader in graders))
        written: list[list[int]] = [[] for _ in rows]
        texts, active = [""] * len(rows), np.arange(len(rows))
        while True:
            tokens = packed.predictions(hidden).cpu().numpy()
            going = ~np.isin(tokens, self.end_tokens)
            for i in np.flatnonzero(going):
                row = active[i]
                written[row].append(int(tokens[i]))
                text = self.tokenizer.decode(written[row], clean_up_tokenization_spaces=False)
                ending = graders[row].ending(text, len(written[row]), has_room=len(written[row]) <= room[row])
                texts[row], going[i] = text + (ending or ""), ending is None
            if not going.any():
                return texts
            active = active[going]
            if memory.room < len(active):
                memory = memory.with_room(max(FIRST_TOKENS * len(active), memory.nodes // 8))
            pack = tree.Pack.continuing(paths[going], tokens[going], memory.nodes, stem)
            hidden, paths = packed.hidden(pack, np.arange(len(active)), memory), pack.paths

    def _read(self, rows: np.ndarray, stem: int, spare_nodes: int) -> tuple[Tensor, np.ndarray, Memory]:
        """Each row's last hidden state and its path after the stem, and the keys and values of all."""
        packed = self.packed
        stem_memory = packed.stem_memory(rows[0, :stem].tolist())
        rows = rows[:, stem : np.count_nonzero((rows != tree.PAD).any(0))]
        parts = tree.divide_rows(tree.new_nodes(rows).sum(1), packed.pack_size)
        packs = [tree.Pack.of(rows[part], tree.block_behind(stem)) for part in parts]
        memory = stem_memory.with_room(sum(len(pack.tokens) for pack in packs) + spare_nodes)
        states, paths = [], []
        for pack in packs:
            placed = pack.after(memory.nodes).behind(stem)
            paths.append(placed.paths)
            states.append(packed.hidden(placed, pack.leaves, memory))
        return torch.cat(states), np.vstack(paths), memory
