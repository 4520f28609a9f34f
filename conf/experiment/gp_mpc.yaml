# @package _global_
# Greedy planning on the mean of an exact GP with a tuned squared-exponential kernel. It shares the
# recommended planner and schedule of updates.
defaults:
  - override /planner: icem

value: false
world: posterior
posterior: gp
explore: 0
calibrate_online: false

kernel:
  expression: cosine

planner:
  propagation: mean
