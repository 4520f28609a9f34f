# @package _global_
prior: default
