"""Imported once by the process that the commands are forked from."""

import wandb  # noqa: F401
from transformers import LlamaForCausalLM, OPTForCausalLM  # noqa: F401

import focality.analysis.measuring
import focality.training.fitting  # noqa: F401
