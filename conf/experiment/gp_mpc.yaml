# @package _global_
# Greedy planning on the mean of an exact GP with a tuned squared-exponential kernel. It shares the
# recommended planner and schedule of updates.
defaults:
  - override /world: posterior
  - override /planner: icem

value: false
posterior: gp
explore: 0
calibrate_online: false

kernel:
  expression: cosine

planner:
  propagation: mean
