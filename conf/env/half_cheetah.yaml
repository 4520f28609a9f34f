# @package _global_
# Needs the mujoco extra. The reward is learned: it is a displacement that the state leaves out.
env:
  id: HalfCheetah-v5

episodes: 20
learn_every: 125

kernel:
  expression: erf(depth=2)

bnn:
  shared: true
  width: 96
  max_steps: 300

planner:
  horizon: 10
  noise_std: 0.7
  noise_range: 1.0
  noise_color: 1.0
