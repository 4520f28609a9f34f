"""Model-based reinforcement learning: environments, the dynamics model, planners, the loop."""
