defaults:
  - /schema/plot@_here_
  - common
  - _self_

runs: ???  # a directory, searched for training runs at any depth
