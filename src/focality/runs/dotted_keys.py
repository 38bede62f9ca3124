"""Stored settings by their dotted names."""

from collections.abc import Mapping
from typing import Any

# These may change when a run is resumed: they say where and how fast it runs, and leave the recipe alone.
FREE = (
    "output_dir",
    "resume",
    "requeue",
    "wandb",
    "loggers",
    "probe.keep_games",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.accumulate_grad_batches",
    "trainer.activation_checkpointing",
    "trainer.compile",
)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """
    >>> flatten({"lora": {"rank": 8}, "seed": 0})
    {'lora.rank': 8, 'seed': 0}
    """
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def is_under(key: str, parents: tuple[str, ...]) -> bool:
    return f"{key}.".startswith(tuple(f"{parent}." for parent in parents))
