defaults:
  - /schema/random_shooting@_here_

name: random_shooting
horizon: 60
trajectories: 1000
propagation: sampled  # sampled: each trajectory follows one member; mean: members are averaged
dynamics: learned     # or true, where the environment offers batched dynamics
