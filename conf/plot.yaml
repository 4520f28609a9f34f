defaults:
  - /schema/plot@_here_
  - common
  - _self_

runs: ???  # a directory, searched for training runs at any depth
metric: auto     # evaluation where there are evaluations, or else training
formats: [png]   # also pdf and svg
published: null  # a table of task,method,env_steps,return
