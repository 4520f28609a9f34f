# @package _global_
# Fixed variances; the proxy GP chooses only the noise.
defaults:
  - override /prior: default

prior:
  tune_noise: true
