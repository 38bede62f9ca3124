"""The exact interactions between the words of prompts, at every layer."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from focality.errors import InputError, require_choice
from focality.games.answer_effects import EFFECT_GROUPS
from focality.games.interactions import Interactions
from focality.games.naming import chosen_layer
from focality.journal import Journal
from focality.models.check import CheckedModel
from focality.models.comparison import Work
from focality.models.forward_pass import ForwardPass, Places
from focality.models.hardware import require_memory
from focality.models.kernels import full_precision
from focality.models.parts import Parts
from focality.models.route import Route, worst
from focality.models.tokens import require_offsets, text_of_token, texts_of
from focality.probe.coalitions import Coalitions, as_subsets
from focality.probe.effect_pass import answer_effects
from focality.probe.effect_plan import EffectPlan
from focality.probe.effect_settings import NEEDS_A_TEMPLATE, EffectSettings
from focality.probe.method import ARITHMETICS, Method, chosen_tap
from focality.probe.patch_pairs import find_pairs
from focality.probe.patch_sites import taps_of
from focality.probe.patch_tables import Patching
from focality.probe.patching import patch
from focality.probe.plan import Plan
from focality.probe.planner import Planner, mask_id, shared_passes
from focality.probe.precision import GroupScores, Passes
from focality.probe.rows import masked_rows
from focality.probe.scores import feature_score
from focality.probe.scoring_pass import Scored
from focality.tasks.problem import Format, FormatOptions, Problem, Prompts, as_problems, require_unseen
from focality.tasks.words import Prompt, shorten
from focality.team import Team
from focality.terminal import progress

if TYPE_CHECKING:
    from focality.probe.word_game import KnownScores, WordGame


class Probe:
    """Call it with prompts to get one `Interactions` for each, in order. A prompt is text, a Prompt or a Problem.

    The model may have any dtype, mode, adapter and hooks, and is not changed. Each call first checks the prefix tree
    against the model's own forward pass, and `route` has what it found. `arithmetic` is "auto",
    which is the fastest that is accurate enough, "float32", "float64", or "split" for a GPU's tensor cores.
    The processes of a `team` share the work; all must call with the same prompts.
    The `format` is any of `chat`, `reply`, `prefix`, `shots`, `digits` and `players`.
    """

    def __init__(
        self,
        model: nn.Module,
        tokenizer: Any,
        tap: str = "auto",
        score: str = "cosine",
        mask: str | int | None = None,
        *,
        answer_token: int = 1,
        arithmetic: str = "auto",
        team: Team | None = None,
        **format: Unpack[FormatOptions],
    ) -> None:
        require_choice("arithmetic", arithmetic, ARITHMETICS)
        require_offsets(tokenizer)
        parts = Parts.of(model)
        self.model, self.tokenizer = model, tokenizer
        self.method = Method(chosen_tap(tap, parts.taps), score, mask, answer_token)
        parts.require_tap(self.method.tap)
        self.route: Route | None = None
        self.format, self.arithmetic, self.team = Format(**format), arithmetic, team or Team()
        self._planner, self._mask_id = Planner(parts, tokenizer), mask_id(tokenizer, mask)
        self.token_text = cache(lambda token: None if token < 0 else text_of_token(tokenizer, token))
        self._known: dict[str, KnownScores] = {}

    @property
    def first_layer_is_blind(self) -> bool:
        """Whether layer 1 is read before any attention, which makes its focality meaningless."""
        return CheckedModel(self.model).first_layer_is_blind(self.method.tap)

    def plan(self, prompts: Prompts) -> Plan:
        """The work for these prompts, whose `nodes` is its size."""
        return self._whole_plan(self._problems(prompts), [self.method])

    def __call__(self, prompts: Prompts, label: str | None = None) -> list[Interactions]:
        """With a `label`, show progress."""
        return self.compare(prompts, [self.method], label)[0]

    def compare(
        self, prompts: Prompts, methods: Sequence[Method], label: str | None = None
    ) -> list[list[Interactions]]:
        """The results of several methods with this probe's mask. Those that read one sequence share a forward pass."""
        if any(method.mask != self.method.mask for method in methods):
            raise InputError("Methods that share a forward pass must have the probe's mask.")
        problems = self._problems(prompts)
        if not problems:
            return [[] for _ in methods]
        plans = [
            (sharing, self._whole_plan(problems, sharing)) for sharing in shared_passes(methods, problems).values()
        ]
        require_memory(
            sum(8 * plan.columns * group.cells for _, plan in plans for group in plan.groups),
            f"The scores of {len(problems)} prompts",
            "Pass fewer at a time, or use analyze.py, which keeps only their focality.",
        )
        games: dict[tuple[Method, int], Interactions] = {}
        checked, self.route = CheckedModel(self.model), None
        with progress(label, sum(sum(plan.unshared_nodes) for _, plan in plans)) as advance:
            for sharing, plan in plans:
                passes = self.passes(checked, plan.work)
                for group, members in enumerate(plan.members):
                    found = self.games(passes, plan, group, sharing, Journal(), advance)
                    for index, by_method in zip(members, found, strict=True):
                        games |= {(method, index): game for method, game in zip(sharing, by_method, strict=True)}
        return [[games[method, index] for index in range(len(problems))] for method in methods]

    def words(self, prompt: str | Prompt | Problem) -> tuple[str, ...]:
        """The players of `values` and `game`: its words and marked phrases, which are never grouped."""
        [problem] = self._problems([prompt])
        return problem.by_word.words

    def values(self, prompt: str | Prompt | Problem, kept: ArrayLike, label: str | None = None) -> np.ndarray:
        """The scores of any coalitions of the prompt's words: bool [rows, words] to float64 [layers, rows]."""
        [problem] = self._problems([prompt])
        return self._values(problem, as_subsets(kept, problem), label)

    def _values(self, problem: Problem, subsets: Sequence[int], label: str | None = None) -> np.ndarray:
        coalitions, self.route = self._planner.coalitions(problem, self.method, subsets), None
        return self.scored(CheckedModel(self.model), coalitions, label, Journal()).scores

    def game(self, prompt: str | Prompt | Problem, layer: int | None = None) -> "WordGame":
        """One layer, by default the last, as a `shapiq.Game`. A coalition is run once for all layers of a prompt."""
        from focality.probe.word_game import KnownScores, WordGame  # shapiq takes seconds to import

        [problem] = self._problems([prompt])
        layer = chosen_layer(layer, self.method.layers(Parts.of(self.model).layers))
        encoded = self._planner.by_word(problem, self.method)
        key = repr((encoded, self.method, self.arithmetic))
        if key not in self._known or not self._known[key].is_current():
            ends = np.array([0, encoded.subsets - 1], object)
            rows = masked_rows(np.array(encoded.ids), encoded.owners, max(self._mask_id, 0), ends).tolist()
            self._known[key] = KnownScores(self.model, rows, partial(self._values, problem))
        return WordGame(problem, layer, self._known[key])

    def scored(self, model: CheckedModel, coalitions: Coalitions, label: str | None, journal: Journal) -> Scored:
        forward = _first(self.passes(model, coalitions.work))
        with progress(label, coalitions.nodes) as advance:
            return coalitions.scored(forward, self.method, self.team, journal, advance)

    def answer_effects(self, problems: Prompts, label: str | None = None, **settings: int) -> dict[str, np.ndarray]:
        """Each group's [problems, layers], for problems from templates. The settings are `donors` and `max_grid`."""
        plan = EffectPlan(self.tokenizer, self._problems(problems), EffectSettings.of(settings))
        for problem in (problem for problem in plan.problems if not problem.origin):
            raise InputError(f"{shorten(problem.text)} has no answer effects. {NEEDS_A_TEMPLATE}")
        checked = CheckedModel(self.model)
        effects = answer_effects(checked, plan, self.arithmetic, self.team, label, Journal())
        self.route = checked.route
        return dict(zip(EFFECT_GROUPS, np.moveaxis(effects, -1, 0), strict=True))

    def patch(self, problems: Prompts, sites: Sequence[str] = (), label: str | None = None) -> Patching:
        """For problems from templates. By default the sites are the outputs of blocks, attention and MLPs."""
        checked = CheckedModel(self.model)
        taps, pairs = taps_of(sites, checked.parts), find_pairs(self.tokenizer, self._problems(problems))
        found = patch(checked, pairs, taps, self.arithmetic, self.team, label, Journal())
        self.route = checked.route
        return found

    def _problems(self, prompts: Prompts) -> list[Problem]:
        problems = as_problems(prompts, self.format)
        require_unseen(problems)
        return problems

    def _whole_plan(self, problems: Sequence[Problem], methods: Sequence[Method]) -> Plan:
        plan = self._planner(problems, methods)
        plan.require_complete()
        return plan

    def games(
        self,
        passes: Passes,
        plan: Plan,
        group: int,
        methods: Sequence[Method],
        journal: Journal,
        advance: Callable[[float], None],
    ) -> Iterator[list[Interactions]]:
        """For each prompt of one group, its game under each method. The journal's pieces are named `group N/`."""
        size, members = plan.unshared_nodes[group], plan.members[group]
        with full_precision(_first(passes).device):
            scores = GroupScores(passes, plan, group, methods, self.team, journal)
            by_prompt, arithmetic, error = scores.run(lambda share: advance(share * size))
        assert self.route is not None
        self.route = worst([self.route, self.route._replace(arithmetic=arithmetic, kappa_error=error)])
        sequences = texts_of(self.tokenizer, [plan.encoded[index].ids for index in members])
        for index, by_method, sequence in zip(members, by_prompt, sequences, strict=True):
            prompt, ids = plan.problems[index].prompt, tuple(plan.encoded[index].ids)
            for game in by_method:
                game.require_finite(prompt.text)
            yield [
                Interactions(prompt.words, prompt.roles, scores, ids, sequence, *map(self.token_text, tokens))
                for scores, *tokens in by_method
            ]

    def by_position(
        self, prompt: str | Prompt | Problem, subsets: Sequence[int], passes: Passes | None = None
    ) -> tuple[list[str], np.ndarray]:
        """The prompt's tokens, and v read at each of them, not just the last: [subsets, layers, tokens]."""
        if not self.method.reads_features:
            raise InputError("Scores by position need the score `cosine` or `projection`.")
        plan = self.plan([prompt])
        forward, encoded = _first(passes or self.passes(CheckedModel(self.model), plan.work)), plan.encoded[0]
        ids, kept = encoded.ids, np.array([0, encoded.subsets - 1, *subsets])
        rows = masked_rows(np.array(ids), encoded.owners, self._mask_id, kept)
        layers = []

        def take(_tap: str, _layer: int, features: Tensor) -> None:
            features = features.double().view(len(kept), len(ids), -1)
            empty, full, masked = features[0], features[1] - features[0], features[2:] - features[0]
            pairs = (full, masked), (full, full), (masked, masked), (empty, empty)
            layers.append(feature_score(self.method.score, *((a * b).sum(-1) for a, b in pairs)))

        with full_precision(forward.device):
            forward.read(rows, [self.method.tap], take, places=Places(*np.indices(rows.shape).reshape(2, -1)))
        return [text_of_token(self.tokenizer, token) for token in ids], torch.stack(layers, 1).cpu().numpy()

    def passes(self, model: CheckedModel, work: Work) -> Passes:
        """Checked on this work's rows, and ready for this probe's mask."""
        route = model.check(work)
        arithmetics = model.arithmetics if self.arithmetic == "auto" else [self.arithmetic]
        self.route = worst([self.route, route._replace(arithmetic=arithmetics[0])])
        blank = self._blank(model.forward_pass(arithmetics[0]))

        def forward_pass(arithmetic: str) -> ForwardPass:
            forward = model.forward_pass(arithmetic)
            forward.blank = blank
            return forward

        return {arithmetic: partial(forward_pass, arithmetic) for arithmetic in arithmetics}

    def _blank(self, forward: ForwardPass) -> Tensor | None:
        if self.method.mask != "mean":
            return torch.zeros((), device=forward.device) if self.method.mask == "zero" else None
        with full_precision(forward.device):
            return forward.mean_embedding(len(self.tokenizer))


def _first(passes: Passes) -> ForwardPass:
    return next(iter(passes.values()))()
