# @package _global_
# Needs the mujoco extra. The reward is learned: it is a displacement that the state leaves out.
env:
  id: HalfCheetah-v5

episodes: 20
