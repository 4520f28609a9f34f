# @package _global_
# One random episode, then greedy planning and one update after each episode.
defaults:
  - override /world: posterior
  - override /planner: icem

value: false
history: false
random_steps: 10
random_episodes: 1
learn_every: null
explore: 0
calibrate_online: false

world:
  wariness: 0.0

planner:
  paths: 1

prior:
  hyperprior_slack: 1
  noise_floor: 1e-4

bnn:
  width: 50
  max_steps: 200
