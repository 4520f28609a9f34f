# @package _global_
# One weight variance for all inputs.
prior:
  ard: false
