# @package _global_
# The runs of docs/results.md, sized for 2 CPU cores. No held-out fact is trained on, in any wording.
defaults:
  - override /model: smollm2-135m

data:
  max_operand: 20
  hold_out_facts: true
tasks:
  one:
    samples: 1200
    epochs: 2
    held_out: 10
    probe_prompts: ${.held_out}
    probe_templates: ["*_1", "*_2", "*_5"]
  two:
    samples: 2400
    epochs: 2
    probe_prompts: 1
    probe_templates: [two_1, two_24, two_25, two_26, two_28, two_29]  # all those of 11 words
effects:
  max_grid: 1000  # task one's grids are run whole, and task two's takes donors
  donors: 4
revisit:
  recovery_epochs: 1
