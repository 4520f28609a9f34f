# @package _global_
# Needs the mujoco extra. The reward is learned: it is a displacement that the state leaves out.
env:
  id: HalfCheetah-v5

episodes: 20
learn_every: 250

kernel:
  expression: relu(depth=2)

bnn:
  shared: true
  width: 96
  max_steps: 300

planner:
  horizon: 15
  noise_range: 1.0
  noise_color: 0.25
