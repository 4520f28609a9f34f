"""Anchored ensembles: batched networks, their optimiser and their compiled kernels."""

from proxygp.posteriors.anchored.posterior import Anchored

__all__ = ["Anchored"]
