# @package _global_
# MPPI in place of iCEM.
defaults:
  - override /planner: mppi
