# Maximise the proxy GP's marginal likelihood.
defaults:
  - base

name: tuned
