defaults:
  - /schema/evaluate@_here_
  - common
  - _self_

run: ???  # the directory of a training run
episodes: 10
act: planner  # or policy, which does not plan
seed: 0   # fixes the start states
