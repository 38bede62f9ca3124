# @package _global_
# A real run in minutes on a laptop: a small model, one-digit operands and a few short probed prompts.
defaults:
  - override /model: smollm2-135m

data:
  max_operand: 9
tasks:
  one:
    samples: 1100
    epochs: 2
    held_out: 5
    probe_prompts: 2
    probe_templates: ["*_2", "*_5"]
  two:
    samples: 1100
    epochs: 2
    probe_prompts: 1
    probe_templates: [two_1]
revisit:
  recovery_epochs: 1
