"""Describing a model and a method for the record."""

from typing import Any

from focality.models.loading import ModelSource
from focality.models.parts import Parts
from focality.models.tokens import mask_token
from focality.probe.method import EMBEDDING_MASKS, Method
from focality.runs.about import About


def describe_source(source: ModelSource, method: Method, **fields: Any) -> About:
    """It needs no weights. Only they can tell whether the first layer is blind, so the caller sets that."""
    where = {"model": source.name, "revision": source.revision, "tokenizer": source.location.tokenizer}
    return describe(source.parts, source.tokenizer, method, first_layer_is_blind=False, **where, **fields)


def describe(parts: Parts, tokenizer: Any, method: Method, /, **fields: Any) -> About:
    mask = method.mask
    token = mask if mask in EMBEDDING_MASKS else tokenizer.convert_ids_to_tokens(mask_token(tokenizer, mask))
    return About(method=method, mask_token=token, layers=method.layers(parts.layers), **fields)
