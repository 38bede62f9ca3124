# The paper's recipe. docs/settings.md explains each setting.
defaults:
  - _self_
  - model: opt-1.3b
  - curriculum: one_then_two
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
output_dir: null
resume: null
requeue: false

model:
  revision: null
  tokenizer: null
  shape: null

tuning: lora  # or full, or scratch

lora:
  rank: 8
  alpha: 32
  dropout: 0.05
  targets: null
  start_from: null

optimizer:
  learning_rate: ${focality.choose:${tuning},{lora:8.0e-4,full:5.0e-5,scratch:1.0e-3}}
  max_grad_norm: 1.0

data:
  max_operand: 100
  max_result: 1000
  hold_out_facts: false

format:
  chat: false
  reply: The answer is
  prefix: ""
  shots: 0
  digits: false
  players: null

tasks:
  one:
    file: one
    samples: 3500
    epochs: 10
    batch_size: 16
    held_out: 20
    probe_prompts: ${.held_out}
    probe_templates: null
    train_operands: null
    held_out_operands: null
    columns: null
  two:
    file: two
    samples: 29000
    epochs: 20
    batch_size: 32
    held_out: 5
    probe_prompts: ${.held_out}
    probe_templates: null
    train_operands: null
    held_out_operands: null
    columns: null

revisit:
  recovery_share: 0.5
  recovery_epochs: 5
  replay_share: 0.1

probe:
  tap: auto
  score: cosine
  mask: null
  answer_token: 1
  tasks: null
  every_n_steps: null
  keep_games: false
  arithmetic: auto

effects:
  tasks: null
  donors: 16
  max_grid: 30000

trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: auto
  accumulate_grad_batches: 1
  activation_checkpointing: false
  compile: auto

wandb:
  mode: auto
  project: focality
  entity: null

loggers: []

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${focality.folder_or:${output_dir},outputs}/sweep-${now:%Y%m%d-%H%M%S}
    subdir: ${hydra.job.num}-${curriculum.name}-seed${seed}
  help:
    template: |
      Fine-tune a language model on arithmetic, and measure its accuracy and focality every epoch.

        python train.py curriculum=one_then_two                   the paper's run; it needs a GPU
        python train.py curriculum=one_then_two experiment=quick  the same in minutes, on a laptop
        python train.py experiment=smoke model.name=ID_OR_FOLDER  check a set-up
        python train.py resume=DIR                                continue a run
        python train.py --multirun seed=0,1,2                     a sweep

      Choose with GROUP=OPTION:

      $APP_CONFIG_GROUPS
      A task is trained with curriculum=own tasks.own.file=NAME_OR_FILE.

      Change with KEY=VALUE, as in tasks.one.epochs=3:

      $CONFIG
