# The kernel expression's fixed variances: 1 unless given.
defaults:
  - base

name: default
