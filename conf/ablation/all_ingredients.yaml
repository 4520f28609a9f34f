# @package _global_
# The recommended settings, unchanged: the ablation's baseline.
