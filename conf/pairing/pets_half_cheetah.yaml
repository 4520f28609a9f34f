# @package _global_
# As deep as the recommended model there.
kernel:
  expression: silu(depth=2)
