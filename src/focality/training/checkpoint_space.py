"""Which checkpoints a run keeps, and how much disk those of a run without LoRA take."""

from typing import Any

from focality.runs.about import About

_WEIGHT_BYTES = 4
_RESUMING_BYTES = 3 * _WEIGHT_BYTES  # with AdamW's two moments


def lasting_epochs(about: About) -> set[int]:
    """Those whose checkpoint a run without LoRA never deletes."""
    return {0, *(stage.end for stage in about.stages)}


def most_checkpoint_bytes(about: About, skeleton: Any) -> int:
    """While one checkpoint is being written, the one before it is still there."""
    weights = sum(weight.numel() for weight in skeleton.parameters())
    earlier = len(about.stages) - 1 + about.keeps_its_start
    return weights * (earlier * _WEIGHT_BYTES + 2 * _RESUMING_BYTES)
