"""The exact interactions between the words of prompts, at every layer."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from focality.errors import InputError, require_choice
from focality.games.interactions import Interactions
from focality.models.families import first_layer_is_blind
from focality.models.kernels import full_precision
from focality.models.packed import BLANK, PackedModel, language_model
from focality.models.team import Team
from focality.models.tokens import encode_prompts, mask_token, require_offsets
from focality.models.tree import Pack
from focality.probe.method import ARITHMETICS, EMBEDDING_MASKS, Method
from focality.probe.plan import Part, Plan, masked_rows
from focality.probe.scores import FeatureScorer, feature_score, log_odds
from focality.tasks.words import Prompt
from focality.terminal import progress

# Given a pack's name and the function that scores it, gives its scores: from a store, if they are there.
Keep = Callable[[str, Callable[[], np.ndarray]], np.ndarray]


def make_plan(tokenizer: Any, prompts: Sequence[Prompt], mask: str | int | None) -> Plan:
    for prompt in prompts:
        prompt.require_probeable()
    return Plan(encode_prompts(tokenizer, prompts), _mask_id(tokenizer, mask))


def _mask_id(tokenizer: Any, mask: str | int | None) -> int:
    return BLANK if mask in EMBEDDING_MASKS else mask_token(tokenizer, mask)


class Planner:
    """Gives the work for some prompts, whose `nodes` is its size. The latest plan is kept for the next call."""

    def __init__(self, tokenizer: Any, mask: str | int | None) -> None:
        self._tokenizer, self._mask = tokenizer, mask
        self._latest: tuple[list[Prompt], Plan] | None = None

    def __call__(self, prompts: Iterable[str | Prompt]) -> Plan:
        parsed = _parse(prompts)
        if self._latest is None or self._latest[0] != parsed:
            self._latest = parsed, make_plan(self._tokenizer, parsed, self._mask)
        return self._latest[1]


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
        self._config, self._mask_id = language_model(model).config, _mask_id(tokenizer, mask)
        self.plan = Planner(tokenizer, mask)

    @property
    def first_layer_is_blind(self) -> bool:
        """Whether layer 1 is read before any attention, which makes its focality meaningless."""
        return first_layer_is_blind(self._config, self.method.tap)

    def __call__(self, prompts: Iterable[str | Prompt], label: str | None = None) -> list[Interactions]:
        """With a `label`, show progress."""
        return self.compare(prompts, [self.method], label)[0]

    def compare(
        self,
        prompts: Iterable[str | Prompt],
        methods: Sequence[Method],
        label: str | None = None,
        keep: Keep = lambda _, compute: compute(),
    ) -> list[list[Interactions]]:
        """The results of several taps and scores, from one forward pass with this probe's mask."""
        if any(method.mask != self.method.mask for method in methods):
            raise InputError("Methods that share a forward pass must have the probe's mask.")
        if not (parsed := _parse(prompts)):
            return [[] for _ in methods]
        plan, packed = self.plan(parsed), self._packed()
        anchors, others = plan.packs(packed.pack_size)
        mine = self.team.share(others)
        with full_precision(packed.device), progress(label, sum(map(plan.nodes_in, [*anchors, *mine]))) as advance:
            run = _Run(packed, plan, methods)
            scores = np.empty((plan.starts[-1], run.columns[-1]))  # [cells, each method's layers]
            for rows in anchors:
                run.store_anchors(rows)
                advance(plan.nodes_in(rows))
            for rows in anchors:
                scores[plan.cells(rows)] = run.score_anchors(rows)
            for rows in mine:
                scores[plan.cells(rows)] = keep(f"{rows.start}-{rows.stop}", partial(run.score, rows))
                advance(plan.nodes_in(rows))
        if self.team.size > 1:
            for first in range(0, len(others), 16 * self.team.size):  # in rounds, to bound the memory
                turn = self.team.share(range(first, min(first + 16 * self.team.size, len(others))))
                for i, values in self.team.merge({i: scores[plan.cells(others[i])] for i in turn}).items():
                    scores[plan.cells(others[i])] = values
        games = np.split(scores, plan.starts[1:-1])
        for prompt, game in zip(parsed, games, strict=True):
            if not np.isfinite(game).all():
                raise InputError(f"The model's activations are not finite on {prompt.text!r}.")
            game -= game[0].copy()  # only log-odds is not 0 at ∅ already
        return [
            [Interactions(p.words, p.roles, game[:, a:b].T) for p, game in zip(parsed, games, strict=True)]
            for a, b in zip(run.columns, run.columns[1:], strict=False)
        ]

    def by_position(self, prompt: str | Prompt, subsets: Sequence[int]) -> tuple[list[str], np.ndarray]:
        """The prompt's tokens, and v read at each of them, not just the last: [subsets, layers, tokens]."""
        if self.method.tap == "output":
            raise InputError("Scores by position need the score `cosine` or `projection`.")
        [parsed] = _parse([prompt])
        [(ids, owners)] = encode_prompts(self.tokenizer, [parsed])
        kept = np.array([0, (1 << len(parsed.players)) - 1, *subsets])
        pack, packed = Pack.of(masked_rows(np.array(ids), owners, self._mask_id, kept)), self._packed()
        layers = []

        def take(_tap: str, _layer: int, features: Tensor) -> None:
            features = features.double().view(len(kept), len(ids), -1)
            empty, full, masked = features[0], features[1] - features[0], features[2:] - features[0]
            pairs = (full, masked), (full, full), (masked, masked), (empty, empty)
            layers.append(feature_score(self.method.score, *((a * b).sum(-1) for a, b in pairs)))

        with full_precision(packed.device):
            packed.read(pack, pack.paths.ravel(), [self.method.tap], take)
        return [self.tokenizer.decode([token]) for token in ids], torch.stack(layers, 1).cpu().numpy()

    def _packed(self) -> PackedModel:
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


class _Run:
    """One pass over a plan. It holds the anchors' features, and scores rows against them."""

    def __init__(self, packed: PackedModel, plan: Plan, methods: Sequence[Method]) -> None:
        self._packed, self._plan, self._methods = packed, plan, methods
        self._taps = {method.tap for method in methods}
        self._anchors: dict[tuple[str, int], Tensor] = {}  # (tap, layer): [anchors, width]
        self._predicted = torch.zeros(plan.anchor_count, dtype=torch.long, device=packed.device)
        self.columns = np.cumsum([0, *(1 if m.tap == "output" else len(packed.blocks) for m in methods)])

    def store_anchors(self, rows: slice) -> None:
        def take(tap: str, layer: int, features: Tensor) -> None:
            if (tap, layer) not in self._anchors:
                self._anchors[tap, layer] = features.new_empty(self._plan.anchor_count, features.shape[1])
            self._anchors[tap, layer][rows] = features
            if tap == "output":
                self._predicted[rows] = self._packed.predictions(features)

        pack = Pack.of(self._plan.part(rows).rows)
        self._packed.read(pack, pack.leaves, self._taps, take)

    def score_anchors(self, rows: slice) -> np.ndarray:
        """From the stored features: a second pass could round differently, and ∅ must match itself."""
        take, scores = self._scorer(self._plan.part(rows))
        for (tap, layer), features in self._anchors.items():
            take(tap, layer, features[rows])
        return scores.cpu().numpy()

    def score(self, rows: slice) -> np.ndarray:
        part = self._plan.part(rows)
        pack, (take, scores) = Pack.of(part.rows), self._scorer(part)
        self._packed.read(pack, pack.leaves, self._taps, take)
        return scores.cpu().numpy()

    def _scorer(self, part: Part) -> tuple[Callable[[str, int, Tensor], None], Tensor]:
        """A function that takes features, and the [cells, columns] scores that it fills."""
        packed, scorer = self._packed, FeatureScorer(self._packed, self._plan, part)
        scores = torch.empty(len(part.cells), self.columns[-1], dtype=torch.float64, device=packed.device)

        def take(tap: str, layer: int, features: Tensor) -> None:
            readers = [i for i, method in enumerate(self._methods) if method.tap == tap]
            if tap == "output":
                tokens = self._predicted[packed.tensor(self._plan.full[part.prompt])]
                values = [log_odds(packed, features, part.row, tokens)] * len(readers)
            else:
                values = scorer([self._methods[i].score for i in readers], features, self._anchors[tap, layer])
            for i, value in zip(readers, values, strict=True):
                scores[:, self.columns[i] + layer] = value

        return take, scores
