# @package _global_
planner:
  horizon: 60
