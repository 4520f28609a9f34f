"""Batched anchored ensembles, their optimiser and their compiled fast path."""
