# @package _global_
# The angle itself in place of its sine and cosine.
angle_features: false
