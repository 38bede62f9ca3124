"""From problems to a plan. It needs no weights, so work can be sized and refused before a model is loaded."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from focality.errors import InputError
from focality.models.forward_pass import BLANK
from focality.models.parts import Parts
from focality.models.tokens import Cut, Encoded, Unprobeable, encode_probed, mask_token
from focality.probe.coalitions import Coalitions
from focality.probe.method import EMBEDDING_MASKS, Method
from focality.probe.plan import Plan
from focality.tasks.problem import Problem
from focality.tasks.words import shorten


class Pass(NamedTuple):
    """What methods must have in common to share a forward pass."""

    mask: str | int | None
    cut: Cut


def shared_passes(methods: Sequence[Method], problems: Sequence[Problem]) -> dict[Pass, list[Method]]:
    has_contrasts = any(problem.contrast is not None for problem in problems)
    shared: dict[Pass, list[Method]] = {}
    for method in dict.fromkeys(methods):
        cut = Cut(method.answer_token, has_contrasts and method.score == "answer_log_odds")
        shared.setdefault(Pass(method.mask, cut), []).append(method)
    return shared


def mask_id(tokenizer: Any, mask: str | int | None) -> int:
    return BLANK if mask in EMBEDDING_MASKS else mask_token(tokenizer, mask)


class Planner:
    """The latest plan of each pass is kept for the next call."""

    def __init__(self, parts: Parts, tokenizer: Any) -> None:
        self._parts, self._tokenizer = parts, tokenizer
        self._latest: dict[Pass, Plan] = {}

    def __call__(self, problems: Sequence[Problem], methods: Sequence[Method]) -> Plan:
        """For methods that share a pass. Problems that this tokenizer does not let us probe are left out of it."""
        shared = self._pass_of(problems, methods)
        columns = sum(method.layers(self._parts.layers) for method in methods)
        latest = self._latest.get(shared)
        if latest is None or (latest.problems, latest.columns) != (list(problems), columns):
            self._latest[shared] = self._make(list(problems), shared, columns)
        return self._latest[shared]

    def by_word(self, problem: Problem, method: Method) -> Encoded:
        """Its probed sequence with a player for each word, however many there are."""
        [encoded] = encode_probed(self._tokenizer, [problem], self._pass_of([problem], [method]).cut, by_word=True)
        if isinstance(encoded, Unprobeable):
            raise InputError(encoded.reason)
        self._parts.require_length(len(encoded.ids))
        return encoded

    def coalitions(self, problem: Problem, method: Method, subsets: Sequence[int]) -> Coalitions:
        return Coalitions(problem, self.by_word(problem, method), mask_id(self._tokenizer, method.mask), subsets)

    def _pass_of(self, problems: Sequence[Problem], methods: Sequence[Method]) -> Pass:
        [shared] = shared_passes(methods, problems)
        unanswered = [problem.text for problem in problems if problem.answer is None]
        if unanswered and any(method.score == "answer_log_odds" for method in methods):
            raise InputError(f"The score answer_log_odds needs an answer, and {shorten(unanswered[0])} has none.")
        for method in methods:
            self._parts.require_tap(method.tap)
        return shared

    def _make(self, problems: list[Problem], shared: Pass, columns: int) -> Plan:
        for problem in problems:
            problem.require_probeable()
        found = encode_probed(self._tokenizer, problems, shared.cut)
        encoded = {index: each for index, each in enumerate(found) if isinstance(each, Encoded)}
        left_out = {index: each.reason for index, each in enumerate(found) if isinstance(each, Unprobeable)}
        self._parts.require_length(max((len(prompt.ids) for prompt in encoded.values()), default=0))
        if left_out and not encoded:
            others = f" None of the {len(problems) - 1:,} other prompts can be probed either." * (len(problems) > 1)
            raise InputError(left_out[0] + others)
        return Plan(problems, encoded, left_out, mask_id(self._tokenizer, shared.mask), self._parts.layers, columns)
