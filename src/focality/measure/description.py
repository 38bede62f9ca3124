"""Describing a model and a method for the record."""

from typing import Any

from focality.models.loading import ModelSource
from focality.models.tokens import mask_token
from focality.probe.method import EMBEDDING_MASKS, Method
from focality.runs.about import About


def describe_model(source: ModelSource, method: Method, **fields: Any) -> About:
    """It needs no weights. Only they can tell whether the first layer is blind, so the caller sets that."""
    tokenizer, mask = source.tokenizer, method.mask
    return About(
        model=source.name,
        revision=source.revision,
        method=method,
        mask_token=mask if mask in EMBEDDING_MASKS else tokenizer.convert_ids_to_tokens(mask_token(tokenizer, mask)),
        layers=method.layers(source.parts.layers),
        first_layer_is_blind=False,
        tokenizer=source.location.tokenizer,
        **fields,
    )
