"""How observations scatter about the function. A new file here registers its own likelihood."""

from proxygp.likelihoods.base import LIKELIHOODS, Likelihood
from proxygp.registry import import_submodules

import_submodules(__name__)

__all__ = ["LIKELIHOODS", "Likelihood"]
