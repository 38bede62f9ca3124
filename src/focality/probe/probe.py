"""The exact interactions between the words of prompts, at every layer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from focality.errors import InputError, require_choice
from focality.games.interactions import Interactions
from focality.journal import Journal
from focality.models.families import first_layer_is_blind
from focality.models.hardware import require_memory
from focality.models.kernels import full_precision
from focality.models.packed import PackedModel, language_model
from focality.models.tokens import encode_prompts, require_offsets
from focality.models.tree import Pack
from focality.probe.method import ARITHMETICS, Method
from focality.probe.plan import Plan
from focality.probe.planner import Planner
from focality.probe.rows import masked_rows
from focality.probe.scores import feature_score
from focality.probe.scoring_pass import ScoringPass
from focality.tasks.words import Prompt
from focality.team import Team
from focality.terminal import progress


class Probe:
    """Call it with prompts to get one `Interactions` for each, in order.

    The model may have any dtype, mode and adapter, and is not changed. `arithmetic` is "float32",
    "float64" to measure rounding noise, or "split" for float32 results from a GPU's tensor cores.
    The processes of a `team` share the work; all must call with the same prompts.
    """

    def __init__(
        self,
        model: nn.Module,
        tokenizer: Any,
        tap: str = "mlp_input",
        score: str = "cosine",
        mask: str | int | None = None,
        *,
        arithmetic: str = "float32",
        team: Team | None = None,
    ) -> None:
        require_choice("arithmetic", arithmetic, ARITHMETICS)
        require_offsets(tokenizer)
        self.model, self.tokenizer, self.method = model, tokenizer, Method(tap, score, mask)
        self.arithmetic, self.team = arithmetic, team or Team()
        self._config = language_model(model).config
        self._planner = Planner(self._config, tokenizer, mask)

    @property
    def first_layer_is_blind(self) -> bool:
        """Whether layer 1 is read before any attention, which makes its focality meaningless."""
        return first_layer_is_blind(self._config, self.method.tap)

    def plan(self, prompts: Iterable[str | Prompt]) -> Plan:
        """The work for these prompts, whose `nodes` is its size."""
        return self._planner(_parse(prompts), [self.method])

    def __call__(self, prompts: Iterable[str | Prompt], label: str | None = None) -> list[Interactions]:
        """With a `label`, show progress."""
        return self.compare(prompts, [self.method], label)[0]

    def compare(
        self, prompts: Iterable[str | Prompt], methods: Sequence[Method], label: str | None = None
    ) -> list[list[Interactions]]:
        """The results of several taps and scores, from one forward pass with this probe's mask."""
        if any(method.mask != self.method.mask for method in methods):
            raise InputError("Methods that share a forward pass must have the probe's mask.")
        parsed = _parse(prompts)
        plan = self._planner(parsed, methods)
        require_memory(
            8 * plan.columns * sum(group.cells for group in plan.groups),
            f"The scores of {len(parsed)} prompts",
            "Pass fewer at a time, or use analyze.py, which keeps only their focality.",
        )
        games: dict[int, list[Interactions]] = {}
        packed = self.packed()
        with progress(label, sum(plan.unshared_nodes)) as advance:
            for group, members in enumerate(plan.members):
                games |= zip(members, self.games(packed, plan, group, methods, Journal(), advance), strict=True)
        return [[games[index][m] for index in range(len(parsed))] for m in range(len(methods))]

    def games(
        self,
        packed: PackedModel,
        plan: Plan,
        group: int,
        methods: Sequence[Method],
        journal: Journal,
        advance: Callable[[float], None],
    ) -> Iterator[list[Interactions]]:
        """For each prompt of one group, its game under each method. The journal's pieces are named `group N/`."""
        size = plan.unshared_nodes[group]
        with full_precision(packed.device):
            scoring = ScoringPass(packed, plan.rows(group), methods)
            by_prompt = scoring.run(self.team, journal, f"group {group}", lambda share: advance(share * size))
        for index, by_method in zip(plan.members[group], by_prompt, strict=True):
            prompt = plan.prompts[index]
            if not all(np.isfinite(scores).all() for scores in by_method):
                raise InputError(f"The model's activations are not finite on {prompt.text!r}.")
            yield [Interactions(prompt.words, prompt.roles, scores) for scores in by_method]

    def by_position(self, prompt: str | Prompt, subsets: Sequence[int]) -> tuple[list[str], np.ndarray]:
        """The prompt's tokens, and v read at each of them, not just the last: [subsets, layers, tokens]."""
        if self.method.tap == "output":
            raise InputError("Scores by position need the score `cosine` or `projection`.")
        [parsed] = _parse([prompt])
        [(ids, owners)] = encode_prompts(self.tokenizer, [parsed])
        kept = np.array([0, (1 << len(parsed.players)) - 1, *subsets])
        pack, packed = Pack.of(masked_rows(np.array(ids), owners, self._planner.mask_id, kept)), self.packed()
        layers = []

        def take(_tap: str, _layer: int, features: Tensor) -> None:
            features = features.double().view(len(kept), len(ids), -1)
            empty, full, masked = features[0], features[1] - features[0], features[2:] - features[0]
            pairs = (full, masked), (full, full), (masked, masked), (empty, empty)
            layers.append(feature_score(self.method.score, *((a * b).sum(-1) for a, b in pairs)))

        with full_precision(packed.device):
            packed.read(pack, pack.paths.ravel(), [self.method.tap], take)
        return [self.tokenizer.decode([token]) for token in ids], torch.stack(layers, 1).cpu().numpy()

    def packed(self) -> PackedModel:
        """The model as it is now, ready for this probe's arithmetic and mask."""
        packed = PackedModel(self.model, self.arithmetic)
        if self.method.mask == "zero":
            packed.blank = torch.zeros((), device=packed.device)
        elif self.method.mask == "mean":  # the embedding matrix may have rows that no token uses
            tokens = torch.arange(len(self.tokenizer), device=packed.device)
            with full_precision(packed.device):
                sums = [packed.embeddings(part).sum(0, dtype=torch.float64) for part in tokens.split(1024)]
            packed.blank = torch.stack(sums).sum(0) / len(tokens)
        return packed


def _parse(prompts: Iterable[str | Prompt]) -> list[Prompt]:
    if isinstance(prompts, str | Prompt):
        raise InputError("Give a list of prompts, even for one.")
    return [Prompt.parse(prompt) for prompt in prompts]
