# @package _global_
# PETS (Chua et al., 2018): greedy planning on a deep ensemble with Gaussian heads. It shares the
# recommended planner and schedule of updates, so that only the model and the bonus differ.
defaults:
  - override /world: posterior
  - override /planner: icem

value: false
posterior: deep_ensemble
explore: 0
calibrate_online: false

kernel:
  expression: silu

bnn:
  max_steps: 300
