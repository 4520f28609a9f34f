# @package _global_
defaults:
  - override /env: custom

env:
  id: dm_control/walker-walk-v0
  action_repeat: 2

max_timesteps: 20000
evaluate_every: 5000
evaluation_episodes: 2
