# python train.py --multirun hydra/launcher=slurm hydra.launcher.partition=NAME; it needs the `slurm` extra.
# A job that is preempted or runs out of time is queued again, and continues from its last checkpoint.
defaults:
  - submitit_slurm

nodes: ${trainer.num_nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${trainer.devices}
cpus_per_task: 4
mem_gb: ${focality.product:64,${trainer.devices}}  # for a node, where each process loads the model
timeout_min: 240
max_num_timeout: 20
