# @package _global_
prior: tuned
