"""Where train.py comes in. What can be refused without torch, which takes seconds to import, is refused here."""

import secrets
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from focality.cluster import require_processes
from focality.errors import InputError, blaming
from focality.models.location import locate_adapter
from focality.runs.dotted_keys import FREE, flatten, is_under
from focality.runs.folder import RunFolder
from focality.terminal import is_first_process
from focality.training.samples import draw_samples, selections_of
from focality.training.settings import ModelSettings, Settings

_MOVABLE = "model.name", "model.revision", "model.tokenizer"  # their content is checked instead


def train(settings: Settings) -> None:
    require_processes(settings.trainer.devices, settings.trainer.num_nodes)
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{settings.curriculum.name}-{secrets.token_hex(2)}"
    folder = RunFolder(settings.output_dir or Path("outputs", name))
    selections = selections_of(settings)
    samples = draw_samples(settings, selections)
    if is_first_process():
        folder.require_vacant(samples)

    from focality.training.new_run import fit_new

    fit_new(settings.model_copy(update={"output_dir": str(folder.path)}), folder, selections, samples)


def resume(path: str, asked: Mapping[str, Any]) -> None:
    """Continue with the stored settings. `asked` holds those that the user gave again, by dotted name."""
    from focality.runs.recovery import recover_about

    folder = RunFolder(path)
    about = recover_about(folder)
    if not about.is_from_train:
        raise InputError(f"{path} was written by a callback in another trainer, so only that trainer can resume it.")
    with blaming(f"The settings stored in {path} are damaged", ValidationError):
        fields = Settings.model_validate(about.settings).model_dump()
    stored = flatten(fields)
    for key, value in asked.items():
        if is_under(key, FREE):
            section, _, name = key.rpartition(".")
            (fields[section] if section else fields)[name] = value
    fixed = {key: value for key, value in asked.items() if not is_under(key, (*FREE, *_MOVABLE))}
    if changed := [key for key, value in fixed.items() if _differs(key, value, stored)]:
        changes = "; ".join(f"{key} was {stored.get(key)!r}, not {asked[key]!r}" for key in changed)
        raise InputError(f"Cannot resume {path} with settings that would change its results: {changes}.")

    settings = Settings.model_validate(fields)
    require_processes(settings.trainer.devices, settings.trainer.num_nodes)

    from focality.training.resumed_run import fit_resumed

    fit_resumed(settings, folder, about, _moved_base(asked, stored), asked.get("model.tokenizer"))


def _moved_base(asked: Mapping[str, Any], stored: Mapping[str, Any]) -> ModelSettings | None:
    """The base model may be named anew, since its content is checked. A requeued job only repeats its old name."""
    name, revision = (asked.get(key, stored[key]) for key in ("model.name", "model.revision"))
    is_folder = "model.name" in asked and Path(name).expanduser().is_dir()
    if is_folder or (name, revision) != (stored["model.name"], stored["model.revision"]):
        return ModelSettings(name=name, revision=revision)
    return None


def _differs(key: str, value: Any, stored: Mapping[str, Any]) -> bool:
    """Some settings are stored as they were resolved."""
    if key == "lora.start_from" and value:
        return str(Path(value).expanduser().resolve()) != stored[key] and str(locate_adapter(value)) != stored[key]
    if key.startswith("effects.") and stored["effects.tasks"] == []:  # a run without them goes on without them
        return key == "effects.tasks" and bool(value)
    return value != stored.get(key) and not (
        value == "auto" and key in ("trainer.precision", "probe.tap", "probe.arithmetic")
    )
