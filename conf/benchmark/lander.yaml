# @package _global_
defaults:
  - override /env: custom

env:
  id: LunarLanderContinuous-v3

max_timesteps: 10000
evaluate_every: 5000
evaluation_episodes: 10
