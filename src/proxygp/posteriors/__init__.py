"""Ways to condition a prior on rows. A new file or folder here registers its own posterior."""

from proxygp.posteriors.base import POSTERIORS, Paths, Posterior
from proxygp.registry import import_submodules

import_submodules(__name__)

__all__ = ["POSTERIORS", "Paths", "Posterior"]
