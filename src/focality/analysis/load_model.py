"""`focality.load_model`."""

from pathlib import Path
from typing import Any

from focality.analysis.names import is_run
from focality.analysis.request import Request
from focality.analysis.revisions import is_pattern
from focality.analysis.targets import TargetOpener
from focality.analysis.timelines import TimelineOpener
from focality.errors import InputError
from focality.measure.cache import Cache
from focality.measure.model_facts import ModelFacts
from focality.models.adapters import with_one_dtype
from focality.models.hub import split_revision
from focality.models.loading import ModelSource
from focality.models.location import holds_weights
from focality.runs.folder import RunFolder


def load_model(
    target: str | Path, *, base_model: str | Path | None = None, tokenizer: str | Path | None = None
) -> tuple[Any, Any]:
    """The model and tokenizer of a run's latest epoch, a checkpoint, an adapter or a model.

    A folder of a Trainer's checkpoints gives the model that is saved beside them, or else the latest of them.

    The model is on the CPU, in eval mode, and in the dtype of its files, or in float32 if an adapter has whole
    modules that need it. The options are those of analyze.py.
    """
    target = str(target)
    if is_pattern(split_revision(target)[1]):
        raise InputError(f"{target} stands for several revisions. Name one.")
    request = Request(
        base_model=str(base_model) if base_model else None,
        tokenizer=str(tokenizer) if tokenizer else None,
        timeline=False if holds_weights(Path(target).expanduser()) else None,
    )
    facts = ModelFacts(Cache())
    if is_run(target) and RunFolder(target).history().about.is_from_train:
        weights = TargetOpener(request, facts).latest(RunFolder(target))
    else:
        weights = TimelineOpener(request, facts).open(target, target).weights[-1]
    source = ModelSource(weights.base)
    return with_one_dtype(weights.load(source)).eval(), source.tokenizer
