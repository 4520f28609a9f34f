# @package _global_
env:
  id: MountainCarContinuous-v0
  reward: proxygp.control.mountain_car.reward
  termination: proxygp.control.mountain_car.termination

episodes: 4

planner:
  horizon: 150  # the goal is two swings away
