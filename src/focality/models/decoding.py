"""Greedy answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from focality.journal import Arrays, Journal, from_array, to_array
from focality.models import tree
from focality.models.check import CheckedModel
from focality.models.comparison import Work
from focality.models.forward_pass import ForwardPass
from focality.models.kernels import full_precision
from focality.models.parts import Parts
from focality.models.tokens import encode_examples, texts_of
from focality.tasks.answers import Continuation, Grader
from focality.tasks.problem import Problem
from focality.team import Team
from focality.terminal import progress

MEMORY_BYTES = 2**30  # for the keys and values of the prompts that are continued together
MAX_NODES = 2**14  # of those prompts and their answers, which bounds their activations too


def greedy_answers(
    model: CheckedModel,
    tokenizer: Any,
    problems: Sequence[Problem],
    team: Team | None = None,
    label: str | None = None,
    journal: Journal | None = None,
) -> list[Continuation]:
    """What the model writes after each prompt, up to an end token or until its `Grader` has seen enough."""
    if not problems:
        return []
    team = team or Team()
    prompts = [example.prompt for example in encode_examples(tokenizer, problems)]
    rows, order = _sorted_rows(prompts)
    graders = [problems[i].grader for i in order]
    model.check(Work("Accuracy", prompts, sum(map(len, prompts)), lambda: _saving(rows, graders)))
    forward = model.forward_pass()
    node_bytes = 2 * 4 * model.parts.layers * model.parts.width
    limit = max(256, min(MAX_NODES, MEMORY_BYTES // node_bytes))
    parts = tree.divide_rows(tree.new_nodes(rows).sum(1) + [grader.usual_tokens for grader in graders], limit)
    decoder = _Decoder(forward, tokenizer, _end_tokens(model, tokenizer))

    def answer(part: slice) -> Arrays:
        return {"written": to_array(decoder.continuations(rows[part], graders[part]))}

    answers: dict[int, str] = {}
    named = {f"answers {part.start}-{part.stop}": part for part in parts}
    with full_precision(forward.device), progress(label, len(parts)) as advance:
        for part, found in team.map(answer, named, journal or Journal()):
            answers |= zip(order[part].tolist(), from_array(found["written"]), strict=True)
            advance(1)
    return [Continuation(read, answers[i]) for i, read in enumerate(texts_of(tokenizer, prompts))]


def answer_nodes(parts: Parts, tokenizer: Any, problems: Sequence[Problem]) -> int:
    """About how many nodes it takes to answer these problems."""
    rows, _ = _sorted_rows([example.prompt for example in encode_examples(tokenizer, problems)])
    parts.require_length(rows.shape[1])
    return _nodes(rows, [problem.grader for problem in problems])


def _nodes(rows: np.ndarray, graders: Sequence[Grader]) -> int:
    return int(tree.new_nodes(rows).sum()) + sum(grader.usual_tokens for grader in graders) // 2


def _saving(rows: np.ndarray, graders: Sequence[Grader]) -> float:
    """Plain batches run a whole row for each token of its answer."""
    return tree.lengths(rows) @ [grader.usual_tokens / 2 for grader in graders] / _nodes(rows, graders)


def _end_tokens(model: CheckedModel, tokenizer: Any) -> list[int]:
    generation = getattr(model.inner, "generation_config", None)
    listed = getattr(generation, "eos_token_id", None)
    return [token for token in (tokenizer.eos_token_id, *np.ravel(np.array(listed)).tolist()) if token is not None]


def _sorted_rows(prompts: Sequence[list[int]]) -> tuple[np.ndarray, np.ndarray]:
    rows = tree.padded(prompts)
    order = tree.tree_order(rows)
    return rows[order], order


@dataclass(frozen=True)
class _Decoder:
    forward: ForwardPass
    tokenizer: Any
    end_tokens: list[int]

    def continuations(self, rows: np.ndarray, graders: Sequence[Grader]) -> list[str]:
        room = self.forward.parts.max_length - tree.lengths(rows)  # for each row's further tokens
        writing = self.forward.writing(rows, sum(grader.usual_tokens for grader in graders))
        written: list[list[int]] = [[] for _ in rows]
        texts, active = [""] * len(rows), np.arange(len(rows))
        while True:
            tokens = self.forward.predictions(writing.hidden).cpu().numpy()
            going = ~np.isin(tokens, self.end_tokens)
            for i in np.flatnonzero(going):
                row = int(active[i])
                written[row].append(int(tokens[i]))
                text = self.tokenizer.decode(written[row], clean_up_tokenization_spaces=False)
                ending = graders[row].ending(text, len(written[row]), has_room=len(written[row]) <= room[row])
                texts[row], going[i] = text + (ending or ""), ending is None
            if not going.any():
                return texts
            active = active[going]
            writing.extend(going, tokens[going])
