# The settings of every command that fits a model.
defaults:
  - kernel: erf
  - prior: tuned
  - bnn: tables
  - _self_

seed: 0
device: auto       # auto, cpu, cuda or cuda:N
threads: null      # null: this job's share of the cores
standardize: true  # scale inputs and targets to zero mean and unit variance
