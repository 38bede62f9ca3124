"""`focality.load_model`."""

from pathlib import Path
from typing import Any

from focality.analysis.names import is_run
from focality.analysis.request import Request
from focality.analysis.targets import TargetOpener
from focality.measure.cache import Cache
from focality.measure.model_facts import ModelFacts
from focality.models.adapters import with_one_dtype
from focality.models.loading import ModelSource
from focality.runs.folder import RunFolder


def load_model(
    target: str | Path, *, base_model: str | Path | None = None, tokenizer: str | Path | None = None
) -> tuple[Any, Any]:
    """The model and tokenizer of a run's latest epoch, a checkpoint, an adapter or a model.

    The model is on the CPU, in eval mode, and in the dtype of its files, or in float32 if an adapter has whole
    modules that need it. The options are those of analyze.py.
    """
    target = str(target)
    request = Request(
        base_model=str(base_model) if base_model else None, tokenizer=str(tokenizer) if tokenizer else None
    )
    opener = TargetOpener(request, ModelFacts(Cache()))
    if is_run(target):
        weights = opener.latest(RunFolder(target))
    else:
        [weights] = opener.model_or_adapter(target, target).weights
    source = ModelSource(weights.base)
    return with_one_dtype(weights.load(source)).eval(), source.tokenizer
