# @package _global_
# Each plan meets one path there, so it can afford to look further ahead.
planner:
  horizon: 60
