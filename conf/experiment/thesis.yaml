# @package _global_
# The protocol of Figure 3.10. docs/method.md lists which choices are the thesis's.
defaults:
  - override /planner: random_shooting

value: false
history: false
world: posterior
random_steps: 10
episodes: 15
random_episodes: 3
learn_every: null
explore: 0
calibrate_online: false
standardize: false
angle_features: false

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
