# @package _global_
# Needs the mujoco extra.
env:
  id: InvertedPendulum-v5
  reward: proxygp.control.inverted_pendulum.shaped_reward
  shaped_reward: true
  termination: proxygp.control.inverted_pendulum.termination

episodes: 8  # the first few end within a few steps
