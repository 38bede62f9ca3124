"""Reading what was written in format 1. Nothing on disk is changed by it."""

from typing import Any

import pandas as pd

from focality.runs.frames import categorical
from focality.tasks.markup import MARKUP
from focality.tasks.problem import REPLY
from focality.tasks.words import plain

_NEW_COLUMNS = {
    "accuracy": ("sequence", "not_probed"),
    "focality": ("sequence", "explained"),
    "controls": ("sequence", "explained", "contrast"),
}


def about_from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """The content of run.json. A run goes on as it began, so its tasks get what was then the only rule."""
    for selection in fields.get("selections", ()):
        task = selection["task"]
        for template in task["templates"]:
            template["text"] = template["text"].strip()  # line breaks too
        endings = [MARKUP.split(plain(template["text"]))[-1] for template in task["templates"]]
        if any(not ending or ending.endswith(("=", "＝")) for ending in endings):
            task["space_before_answer"] = True
    if settings := fields.get("settings"):
        settings["format"] = {"chat": False, "reply": REPLY, "prefix": "", "shots": 0, "digits": False}
        settings["probe"]["answer_token"] = 1
        for task in settings["tasks"].values():
            task |= {"train_operands": None, "held_out_operands": None, "columns": None}
    return fields


def with_new_columns(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """Format 1 did not record the sequences, so those columns are empty."""
    missing = [column for column in _NEW_COLUMNS[name] if column not in table]
    return table.assign(**dict.fromkeys(missing, categorical([None]).repeat(len(table)))) if missing else table
