# @package _global_
# Needs the mujoco extra.
env:
  id: Reacher-v5
  reward: proxygp.control.reacher.reward

episodes: 10

planner:
  horizon: 20
