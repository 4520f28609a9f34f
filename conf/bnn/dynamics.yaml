# Refits are warm-started after every episode, so each can be short. Planners use no intervals.
defaults:
  - tables

width: 50
max_steps: 200
tolerance: 0.05
calibrate: false
