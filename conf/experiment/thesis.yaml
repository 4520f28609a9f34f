# @package _global_
# The protocol of Figure 3.10. docs/method.md lists which choices are the thesis's.
defaults:
  - override /world: posterior
  - override /planner: random_shooting

value: false
history: false
random_steps: 10
episodes: 15
random_episodes: 3
learn_every: null
explore: 0
calibrate_online: false
standardize: false
angle_features: false

world:
  wariness: 0.0

planner:
  paths: 1

prior:
  hyperprior_slack: 1
  ard: false
  output_bias: false
  retune: false
  rows: 600
  noise_floor: 0.01

bnn:
  width: 50
  members: 5
  max_steps: 200
