"""Answer effects: the lens on a plan's rows, averaged into scores and split into groups."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from focality.errors import InputError
from focality.games.answer_effects import EFFECT_GROUPS, effect_groups
from focality.journal import Arrays, Journal
from focality.models import tree
from focality.models.check import CheckedModel
from focality.models.forward_pass import ForwardPass
from focality.models.kernels import full_precision
from focality.probe.effect_plan import EffectPlan, Grid
from focality.tasks.wordings import OPERATION
from focality.team import Team
from focality.terminal import progress

# Terms are added as whole multiples of 1 / _UNITS. So their order does not matter, which differs after a resume.
_UNITS = 2**60
_LOGITS_AT_ONCE = 2**24


def answer_effects(
    model: CheckedModel, plan: EffectPlan, arithmetic: str, team: Team, label: str | None, journal: Journal
) -> np.ndarray:
    """[problems, layers, EFFECT_GROUPS]. Those that the plan leaves out are NaN."""
    effects = np.full((len(plan.problems), model.parts.layers, len(EFFECT_GROUPS)), np.nan)
    if not plan.grids:
        return effects
    model.check(plan.work)
    forward = model.forward_pass(arithmetic)
    with full_precision(forward.device), progress(label, plan.nodes) as advance:
        for number, grid in enumerate(plan.grids):
            means = _means(forward, grid, f"grid {number}", team, journal, advance)
            scores = means[grid.means].swapaxes(1, 2)  # [members, layers, sets]
            effects[grid.members] = effect_groups(scores, OPERATION in grid.wording.factors)
    return effects


def _means(
    forward: ForwardPass, grid: Grid, name: str, team: Team, journal: Journal, advance: Callable[[float], None]
) -> np.ndarray:
    """[means, layers]."""
    nodes = grid.nodes
    packs = {f"{name}/{pack.start}-{pack.stop}": pack for pack in tree.divide_rows(nodes, forward.pack_size)}
    sums = np.zeros((grid.means.max() + 1, forward.layers), np.int64)
    for pack, found in team.map(partial(_sums, forward, grid), packs, journal):
        sums[found["means"]] += found["sums"]
        advance(nodes[pack].sum())
    return sums / _UNITS


def _sums(forward: ForwardPass, grid: Grid, pack: slice) -> Arrays:
    """What a pack's rows add to the means."""
    terms, outputs = grid.terms.of_rows(pack), list[Tensor]()
    forward.read(grid.rows[pack], ["lens"], lambda _tap, _layer, output: outputs.append(output), grid.stem)
    means, mean_of_term = np.unique(terms.mean, return_inverse=True)
    cell_of_term = (terms.row - pack.start).astype(np.int64) * len(grid.candidates) + terms.candidate
    cell, place, weight, candidates = map(
        forward.tensor, (cell_of_term, mean_of_term, terms.weight * _UNITS, grid.candidates)
    )

    sums = []
    for layers in torch.stack(outputs).split(max(1, _LOGITS_AT_ONCE // (len(outputs[0]) * len(candidates)))):
        logits = forward.some_logits(layers.flatten(0, 1), candidates)
        probabilities = logits.softmax(1).view(len(layers), -1)
        if not probabilities.sum().isfinite():
            raise InputError(f"The model's activations are not finite on prompts of task {grid.wording.task.name}.")
        added = (probabilities.index_select(1, cell) * weight).round_().long()  # [layers, terms]
        sums.append(added.new_zeros(len(layers), len(means)).index_add_(1, place, added))
    return {"means": means, "sums": torch.cat(sums).T.cpu().numpy()}
