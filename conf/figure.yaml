# Figure 3.10 takes every setting of `train`. The other figures take only the seed.
defaults:
  - train
  - /schema/figure@_here_
  - _self_
  - override experiment: thesis

name: ???         # 3.7, 3.8, 3.10 or 3.11
seeds: [0, 1, 2]  # for 3.10
animation: false
