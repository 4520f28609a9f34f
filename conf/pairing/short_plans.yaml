# @package _global_
# What every baseline needs on the cheetah: one trunk for all outputs, and short, rough plans.
bnn:
  shared: true

planner:
  horizon: 10
  noise_std: 0.7
  noise_range: 1.0
  noise_color: 1.0
