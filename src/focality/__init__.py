"""Exact interactions between the words of a prompt, at every layer of a language model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from focality.analysis.load_model import load_model as load_model
    from focality.errors import InputError as InputError
    from focality.games.interactions import Interactions as Interactions
    from focality.models.parts import register_parts as register_parts
    from focality.probe.method import Method as Method
    from focality.probe.probe import Probe as Probe
    from focality.runs.run import load_run as load_run
    from focality.tasks.problem import Problem as Problem
    from focality.tasks.sampling import held_out as held_out
    from focality.tasks.task_files import load_task as load_task
    from focality.tasks.words import Prompt as Prompt
    from focality.training.callbacks.probe import InteractionProbe as InteractionProbe
    from focality.training.callbacks.trainer_probe import TrainerProbe as TrainerProbe
    from focality.training.metrics import Accuracy as Accuracy
    from focality.training.metrics import Focality as Focality
    from focality.training.module import LoraModule as LoraModule

# Imported on first use, since torch takes seconds and `--help` or a stored run needs none of it.
_HOMES = {
    "Accuracy": "training.metrics",
    "Focality": "training.metrics",
    "InputError": "errors",
    "InteractionProbe": "training.callbacks.probe",
    "Interactions": "games.interactions",
    "LoraModule": "training.module",
    "Method": "probe.method",
    "Probe": "probe.probe",
    "Problem": "tasks.problem",
    "Prompt": "tasks.words",
    "TrainerProbe": "training.callbacks.trainer_probe",
    "held_out": "tasks.sampling",
    "load_model": "analysis.load_model",
    "load_run": "runs.run",
    "load_task": "tasks.task_files",
    "register_parts": "models.parts",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'focality' has no attribute {name!r}")
    return getattr(import_module(f"focality.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
