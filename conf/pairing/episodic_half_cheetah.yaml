# @package _global_
defaults:
  - short_plans

kernel:
  expression: erf(depth=2)
