# @package _global_
# Plain maximum likelihood.
prior:
  hyperpriors: false
