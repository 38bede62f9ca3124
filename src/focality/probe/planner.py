"""From prompts to a plan. It needs no weights, so work can be sized and refused before a model is loaded."""

from collections.abc import Sequence
from typing import Any

from focality.models.families import require_length
from focality.models.packed import BLANK
from focality.models.tokens import encode_prompts, mask_token
from focality.probe.method import EMBEDDING_MASKS, Method
from focality.probe.plan import Plan
from focality.tasks.words import Prompt


class Planner:
    """The latest plan is kept for the next call."""

    def __init__(self, config: Any, tokenizer: Any, mask: str | int | None) -> None:
        self._config, self._tokenizer = config, tokenizer
        self.mask_id = BLANK if mask in EMBEDDING_MASKS else mask_token(tokenizer, mask)
        self._latest: Plan | None = None

    def __call__(self, prompts: list[Prompt], methods: Sequence[Method]) -> Plan:
        columns = sum(method.layers(self._config.num_hidden_layers) for method in methods)
        if self._latest is None or (self._latest.prompts, self._latest.columns) != (prompts, columns):
            for prompt in prompts:
                prompt.require_probeable()
            encoded = encode_prompts(self._tokenizer, prompts)
            require_length(self._config, max((len(prompt.ids) for prompt in encoded), default=0))
            self._latest = Plan(prompts, encoded, self.mask_id, columns)
        return self._latest
