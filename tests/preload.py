"""Imported once by the process that the commands are forked from. It does what each of them would do first."""

import wandb  # noqa: F401
from hydra.core.plugins import Plugins
from transformers import LlamaForCausalLM, OPTForCausalLM  # noqa: F401

import focality.analysis.analyze
import focality.analysis.export
import focality.analysis.terminal_output
import focality.cli.analyze
import focality.cli.train
import focality.training.new_run
import focality.training.resumed_run  # noqa: F401
from focality.measure.cache import key_of

Plugins.instance()
key_of("the checksum of the measuring code is kept")
