"""A module for each command. Its `run(config, job)` returns the score, if there is one."""
