"""Priors for Bayesian neural networks, tuned through their Gaussian-process twins."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from proxygp.estimators.regressor import Regressor
    from proxygp.priors.architecture import architecture

__all__ = ["Regressor", "architecture"]

# Imported on first use, so that `proxygp --help` does not wait for torch.
_MODULES = {
    "Regressor": "proxygp.estimators.regressor",
    "architecture": "proxygp.priors.architecture",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'proxygp' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
