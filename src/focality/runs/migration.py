"""Reading what was written in format 1. Nothing on disk is changed by it."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from focality.probe.effect_settings import EffectSettings
from focality.runs.frames import answer_texts, categorical
from focality.tasks.markup import MARKUP
from focality.tasks.mistakes import mistake
from focality.tasks.problem import Problem
from focality.tasks.shots import FormatSettings
from focality.tasks.task_files import load_task
from focality.tasks.words import plain

_NEW_COLUMNS = {
    "accuracy": ("sequence", "not_probed", "no_effects", "grid", "operation", "mistake"),
    "focality": ("sequence", "explained"),
    "controls": ("sequence", "explained", "contrast", "grouping"),
}


def about_from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """The content of run.json. A run goes on as it began, so its tasks get what was then the only rule."""
    for selection in fields.get("selections", ()):
        task = selection["task"]
        for template in task["templates"]:
            template["text"] = template["text"].strip()  # line breaks too
        _add_wordings(task["templates"])
        endings = [MARKUP.split(plain(template["text"]))[-1] for template in task["templates"]]
        if any(not ending or ending.endswith(("=", "＝")) for ending in endings):
            task["space_before_answer"] = True
    if settings := fields.get("settings"):
        settings["format"] = FormatSettings().model_dump()
        settings["probe"]["answer_token"] = 1
        settings["tuning"] = "lora"
        settings["effects"] = EffectSettings(tasks=[]).model_dump()
        for task in settings["tasks"].values():
            task |= {"train_operands": None, "held_out_operands": None, "columns": None}
    return fields


def _add_wordings(templates: list[dict[str, Any]]) -> None:
    """The shipped one-operator task did not name them yet."""
    shipped = {(each.name, each.formula, each.text): each.wording for each in load_task("one").templates}
    keys = [(template["name"], template["formula"], template["text"]) for template in templates]
    if set(keys) <= set(shipped):
        for template, key in zip(templates, keys, strict=True):
            template["wording"] = shipped[key]


def is_from_format_1(accuracy: pd.DataFrame) -> bool:
    return "sequence" not in accuracy


def with_mistakes(accuracy: pd.DataFrame, answered: Callable[[], Sequence[Problem]]) -> pd.DataFrame:
    """Operations and mistakes follow from the problems that the run answered."""
    if accuracy["sequence"].notna().any():
        return accuracy
    known = {(problem.task, problem.text): problem for problem in answered()}
    problems = [known.get(key) for key in zip(accuracy["task"], accuracy["prompt"], strict=True)]
    predictions = answer_texts(accuracy["prediction"]).to_numpy(object, na_value=None)
    return accuracy.assign(
        operation=categorical([each.origin.operation if each and each.origin else None for each in problems]),
        mistake=categorical(
            [mistake(each, given) if each else None for each, given in zip(problems, predictions, strict=True)]
        ),
    )


def with_new_columns(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """Format 1 did not record these, so they are empty."""
    missing = [column for column in _NEW_COLUMNS[name] if column not in table]
    return table.assign(**dict.fromkeys(missing, categorical([None]).repeat(len(table)))) if missing else table
