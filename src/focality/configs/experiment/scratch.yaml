# @package _global_
# A tiny model learns one operator from random weights. It has GPT-2's architecture and tokenizer, in which each of these
# numbers is one token. The held-out prompts are never trained on, but their facts are, in other wordings.
defaults:
  - override /model: gpt2
  - override /curriculum: one

tuning: scratch
model:
  shape: {n_layer: 6, n_embd: 96, n_head: 4, n_positions: 64}
data:
  max_operand: 12
tasks:
  one:
    samples: 2000
    epochs: 30
    batch_size: 32
    held_out: 5
    probe_prompts: ${.held_out}
    probe_templates: ["*_2", "*_5"]
  two:
    held_out: 1
    probe_prompts: 0
effects:
  tasks: [one]
