# @package _global_
# One stage on any task: curriculum=own tasks.own.file=three, or the path of a YAML file or a table.
tasks:
  own:
    file: ???
    samples: ${tasks.one.samples}
    epochs: ${tasks.one.epochs}
    batch_size: ${tasks.one.batch_size}
    held_out: ${tasks.two.held_out}
    probe_prompts: ${tasks.two.probe_prompts}
    probe_templates: null
    train_operands: null
    held_out_operands: null
    columns: null
probe:
  tasks: [own]
curriculum:
  name: own
  stages:
    - name: own
      mix: {own: 1}
      epochs: ${tasks.own.epochs}
      batch_size: ${tasks.own.batch_size}
