# @package _global_
defaults:
  - override /env: custom

env:
  id: Ant-v5

max_timesteps: 20000
evaluate_every: 5000
evaluation_episodes: 2
