# @package _global_
# Random shooting in place of iCEM.
defaults:
  - override /planner: random_shooting
