"""Imported once by the process that the commands are forked from."""

import wandb  # noqa: F401
from transformers import LlamaForCausalLM, OPTForCausalLM  # noqa: F401

import focality.analysis.analyze
import focality.training.new_run
import focality.training.resumed_run  # noqa: F401
