"""Anchored ensembles: their loss, its optimisers and their compiled form."""

from proxygp.posteriors.anchored.posterior import Anchored

__all__ = ["Anchored"]
