# @package _global_
# The settings of Regressor.auto(): the data choose the kernel, the likelihood and the posterior.
defaults:
  - override /kernel: auto

posterior: stacked
likelihood: auto
