# @package _global_
# The prior and the scaling stay as the first episode set them.
prior:
  retune: false
