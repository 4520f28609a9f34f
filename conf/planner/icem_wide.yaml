# More plans, for when one path scores each.
defaults:
  - icem

trajectories: 400
elite_fraction: 0.05
