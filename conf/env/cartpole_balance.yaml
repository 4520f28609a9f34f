# @package _global_
# Discrete actions. The reward and the termination are learned.
env:
  id: CartPole-v1

episodes: 100  # the first few end within a few steps
max_timesteps: 1000

planner:
  horizon: 60  # long enough to notice a slow drift
