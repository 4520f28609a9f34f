"""The tuned Gaussian process itself, for every architecture."""

from proxygp.posteriors.gp.posterior import GaussianProcess

__all__ = ["GaussianProcess"]
