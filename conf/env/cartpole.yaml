# @package _global_
env:
  id: proxygp/CartpoleSwingUp-v0
  reward: proxygp.control.cartpole.reward
  dynamics: proxygp.control.cartpole.dynamics
  angles: [2]

planner:
  horizon: 45  # steps are 0.02 s, and a swing-up takes about a second
