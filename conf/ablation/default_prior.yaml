# @package _global_
# No proxy GP: fixed variances and fixed noise.
defaults:
  - override /prior: default
