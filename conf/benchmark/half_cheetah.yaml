# @package _global_
defaults:
  - override /env: custom

env:
  id: HalfCheetah-v5

max_timesteps: 20000
evaluate_every: 5000
evaluation_episodes: 2
