# @package _global_
# A real run in minutes on a laptop: a small model, small operands and a few short probed prompts.
# No held-out fact is trained on, in any wording.
defaults:
  - override /model: smollm2-135m

data:
  max_operand: 20
  hold_out_facts: true
tasks:
  one:
    samples: 1200
    epochs: 2
    held_out: 5
    probe_prompts: ${.held_out}
    probe_templates: ["*_2", "*_5"]
  two:
    samples: 900
    epochs: 2
    probe_prompts: 1
    probe_templates: [two_1]
effects:
  tasks: ${focality.list_or:${probe.tasks},[one]}  # the grid of task two would take minutes
revisit:
  recovery_epochs: 1
