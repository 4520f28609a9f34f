defaults:
  - /schema/diagnose@_here_
  - common
  - _self_

run: ???     # the directory of a training run
episodes: 5  # real ones, and as many imagined
seed: 0      # fixes the start states
