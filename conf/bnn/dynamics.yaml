# Refits are warm-started every few steps, so each can be short. Calibration is online.
defaults:
  - tables

width: 32
max_steps: 50
tolerance: 0.05
calibrate: false
