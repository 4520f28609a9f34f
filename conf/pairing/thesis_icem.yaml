# Each plan meets one path there, so more plans cost the same.
trajectories: 400
elite_fraction: 0.05
