"""Starting or resuming a run. It checks what it can before importing torch, which takes seconds."""

import secrets
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from focality.errors import InputError, blaming
from focality.runs.dotted import FREE, flatten, is_under
from focality.runs.folder import RunFolder
from focality.terminal import console, is_first_process
from focality.training.preparing import draw_samples, selections_of
from focality.training.settings import Settings


def train(settings: Settings) -> None:
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{settings.curriculum.name}-{secrets.token_hex(2)}"
    folder = RunFolder(settings.output_dir or Path("outputs", name))
    if is_first_process():
        folder.require_vacant()
    selections = selections_of(settings)
    samples = draw_samples(settings, selections)

    from focality.training import fitting

    fitting.start(settings.model_copy(update={"output_dir": str(folder.path)}), folder, selections, samples)


def resume(path: str, asked: Mapping[str, Any]) -> None:
    """Continue with the stored settings. `asked` holds those that the user gave again, by dotted name."""
    folder = RunFolder(path)
    about = folder.about()
    with blaming(f"The settings stored in {path} are damaged", ValidationError):
        fields = Settings.model_validate(about.settings).model_dump()
    stored = flatten(fields)
    for key, value in asked.items():
        if is_under(key, FREE):
            section, _, name = key.rpartition(".")
            (fields[section] if section else fields)[name] = value
    if changed := [key for key, value in asked.items() if not is_under(key, FREE) and _differs(key, value, stored)]:
        changes = "; ".join(f"{key} was {stored.get(key)!r}, not {asked[key]!r}" for key in changed)
        raise InputError(f"Cannot resume {path} with settings that would change its results: {changes}.")
    if folder.is_finished():
        console.print(f"The run {path} is already finished.")
        return

    from focality.training import fitting

    fitting.resume(Settings.model_validate(fields), folder)


def _differs(key: str, value: Any, stored: Mapping[str, Any]) -> bool:
    """Two settings are stored as they were resolved."""
    if key == "lora.start_from" and value:
        value = str(Path(value).expanduser().resolve())
    return value != stored.get(key) and (key, value) != ("trainer.precision", "auto")
