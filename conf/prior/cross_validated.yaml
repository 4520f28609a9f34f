# A k-fold search over 27 settings, each judged by training the ensemble.
defaults:
  - base

name: cross_validated
