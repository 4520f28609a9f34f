defaults:
  - /schema/predict@_here_
  - table
  - common
  - _self_

model: ???     # a model.pt
device: auto   # auto, cpu, cuda or cuda:N
threads: null  # null: this job's share of the cores
