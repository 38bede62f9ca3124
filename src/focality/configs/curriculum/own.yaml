# @package _global_
# One stage on any task: curriculum=own tasks.own.file=three, or the path of a YAML file.
tasks:
  own:
    file: ???
    samples: ${tasks.one.samples}
    epochs: ${tasks.one.epochs}
    batch_size: ${tasks.one.batch_size}
    held_out: ${tasks.two.held_out}
    probe_prompts: ${tasks.two.probe_prompts}
    probe_templates: null
probe:
  tasks: [own]
curriculum:
  name: own
  stages:
    - name: own
      mix: {own: 1}
      epochs: ${tasks.own.epochs}
      batch_size: ${tasks.own.batch_size}
