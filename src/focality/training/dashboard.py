"""A W&B workspace that puts accuracy beside focality, with a line for each run."""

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
)


def workspace(
    entity: str, project: str, tasks: Sequence[str] = ("one", "two"), roles: Sequence[str] = ()
) -> workspaces.Workspace:
    groups = *Typology.of(roles).types, *ORDER_SUMMARIES

    def line(key: str, title: str) -> panels.LinePlot:
        return panels.LinePlot(title=title, x="epoch", y=[key], title_x="Epoch")

    def section(name: str, content: list, columns: int = 4, is_open: bool = True) -> workspaces.Section:
        layout = workspaces.SectionLayoutSettings(columns=columns, rows=-(-len(content) // columns))
        return workspaces.Section(name=name, panels=content, is_open=is_open, layout_settings=layout)

    sections = [
        section(
            f"Task {task}: accuracy beside focality in the {band} layers",
            [
                line(accuracy_key(task), "Accuracy"),
                line(effects_key(task, f"{band}/joint"), "Joint answer effect"),
                *(line(focality_key(task, f"{band}/{group}"), group) for group in groups),
                line(STAGE, "Stage"),
                line(facts_trained_key(task), "Share of its facts that are trained on"),
            ],
            is_open=band != "early",
        )
        for band in (*BANDS[1:], BANDS[0])
        for task in tasks
    ]
    figures = [
        "timeline",
        "accuracy",
        "by_operation",
        "effects_by_layer",
        "by_layer",
        *(f"orders_{task}" for task in tasks),
    ]
    sections.append(section("Every layer", [panels.MediaBrowser(media_keys=[figure_key(f)]) for f in figures], 1))
    sections.append(section("Training", [line(key, key.partition("/")[2]) for key in TRAINING], 3))
    return workspaces.Workspace(entity=entity, project=project, name="Accuracy beside focality", sections=sections)
