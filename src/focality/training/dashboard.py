"""A W&B workspace that puts accuracy beside focality, with a line for each run."""

import math
from collections.abc import Sequence

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from focality.games.focality import BANDS
from focality.games.roles import ORDER_SUMMARIES, Typology
from focality.training.log_keys import (
    STAGE,
    TRAINING,
    accuracy_key,
    effects_key,
    facts_trained_key,
    figure_key,
    focality_key,
    high_key,
    low_key,
    prompts_key,
)

Limits = tuple[float | None, float | None]
_EPOCH = "Epoch, or a timeline's step"
# W&B would fit an axis to the curve, and noise would then look like a finding. κ is often several times 1.
_SHARE, _EFFECT, _R, _KAPPA = (0, 1), (-0.1, 1), (0, 2), (0, None)


def workspace(
    entity: str, project: str, tasks: Sequence[str] = ("one", "two"), roles: Sequence[str] = ()
) -> workspaces.Workspace:
    sections = [_figures("What happened?", ["timeline"])]
    for band in reversed(BANDS):
        sections += [_curves(task, band, Typology.of(roles).types) for task in tasks]
    orders = [f"orders_{task}" for task in tasks]
    sections.append(_figures("Every layer", ["accuracy", "by_operation", "effects_by_layer", "by_layer", *orders]))
    sections.append(_section("Training", [_plot([key], key.partition("/")[2]) for key in TRAINING], 3))
    return workspaces.Workspace(entity=entity, project=project, name="Accuracy beside focality", sections=sections)


def _curves(task: str, band: str, types: Sequence[str]) -> workspaces.Section:
    joint = effects_key(task, f"{band}/joint")
    focality = {group: focality_key(task, f"{band}/{group}") for group in (*types, *ORDER_SUMMARIES)}
    counts = [prompts_key(key) for key in (accuracy_key(task), joint, *focality.values())]
    plots = [
        _with_interval(accuracy_key(task), "Accuracy", _SHARE),
        _with_interval(joint, "Joint answer effect", _EFFECT),
        *(_with_interval(focality[group], f"R of {group}", _R) for group in types),
        *(_with_interval(focality[group], f"κ of {group}", _KAPPA) for group in ORDER_SUMMARIES),
        _plot(counts, "Prompts that each curve rests on", (0, None)),
        _plot([STAGE], "Stage"),
        _plot([facts_trained_key(task)], "Share of its facts that are trained on", _SHARE),
    ]
    return _section(f"Task {task}: accuracy beside focality in the {band} layers", plots, 4, is_open=band != "early")


def _with_interval(key: str, title: str, limits: Limits) -> panels.LinePlot:
    return _plot([key, low_key(key), high_key(key)], f"{title}, with its 95% interval", limits)


def _plot(keys: list[str], title: str, limits: Limits = (None, None)) -> panels.LinePlot:
    return panels.LinePlot(title=title, x="epoch", y=keys, title_x=_EPOCH, range_y=limits)


def _figures(title: str, names: Sequence[str]) -> workspaces.Section:
    return _section(title, [panels.MediaBrowser(media_keys=[figure_key(name)]) for name in names], 1)


def _section(name: str, content: list, columns: int, is_open: bool = True) -> workspaces.Section:
    layout = workspaces.SectionLayoutSettings(columns=columns, rows=math.ceil(len(content) / columns))
    return workspaces.Section(name=name, panels=content, is_open=is_open, layout_settings=layout)
