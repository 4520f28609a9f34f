"""Sweeps and their launchers: sharing the machine, supervising jobs and stopping them."""
