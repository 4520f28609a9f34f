# @package _global_
defaults:
  - short_plans

learn_every: 125

bnn:
  width: 96
  max_steps: 300

kernel:
  expression: silu(depth=2)
