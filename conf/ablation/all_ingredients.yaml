# @package _global_
# Nothing changed: the ablation's baseline.
