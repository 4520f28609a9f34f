# @package _global_
env:
  id: Pendulum-v1
  reward: proxygp.control.pendulum.reward
  dynamics: proxygp.control.pendulum.dynamics

planner:
  horizon: 30
