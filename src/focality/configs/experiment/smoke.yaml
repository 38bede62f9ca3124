# @package _global_
# One short epoch a stage, to check a set-up. Add model=... to check it with that model.
defaults:
  - override /model: distilgpt2

tasks:
  one:
    samples: 48
    epochs: 1
    held_out: 1
    probe_templates: [add_5, mul_5]
  two:
    samples: 58
    epochs: 1
    held_out: 1
    probe_templates: [two_1]
effects:
  donors: 2
  max_grid: 0
revisit:
  recovery_epochs: 1
