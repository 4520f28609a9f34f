defaults:
  - /schema/predict@_here_
  - table
  - common
  - _self_

model: ???     # a model.pt
kernel:
  module: null # the function that built the model's module, if it has one
imports: []    # the Python modules that hold the model's own units or posterior
device: auto   # auto, cpu, cuda or cuda:N
threads: null  # null: this job's share of the cores
