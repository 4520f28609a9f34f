# @package _global_
# Raw inputs and targets.
standardize: false
