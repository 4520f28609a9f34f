# `hydra/launcher=slurm`: one array task per job. Add your cluster's partition and account.
defaults:
  - submitit_slurm

timeout_min: 60
cpus_per_task: 2
mem_gb: 4
gpus_per_node: null
partition: null
account: null
array_parallelism: 64
# A job that is pre-empted or runs out of time is requeued, and resumes from its checkpoint.
max_num_timeout: 20
signal_delay_s: 30
