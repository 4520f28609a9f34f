"""Priors for Bayesian neural networks, tuned through their Gaussian-process twins."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from proxygp.control.agent import Agent
    from proxygp.control.planners import Planner
    from proxygp.control.plant import Plant
    from proxygp.control.worlds.protocol import World
    from proxygp.decisions.optimizer import Optimizer
    from proxygp.estimators.classifier import Classifier
    from proxygp.estimators.regressor import Regressor
    from proxygp.networks.prior import NetworkPrior
    from proxygp.networks.tuning import tune
    from proxygp.priors.architecture import architecture
    from proxygp.priors.units.base import Unit
    from proxygp.priors.units.layered import LayeredUnit

__all__ = [
    "Agent",
    "Classifier",
    "LayeredUnit",
    "NetworkPrior",
    "Optimizer",
    "Planner",
    "Plant",
    "Regressor",
    "Unit",
    "World",
    "architecture",
    "tune",
]

# Imported on first use, so that `proxygp --help` does not wait for torch.
_MODULES = {
    "Agent": "control.agent",
    "Classifier": "estimators.classifier",
    "LayeredUnit": "priors.units.layered",
    "NetworkPrior": "networks.prior",
    "Optimizer": "decisions.optimizer",
    "Planner": "control.planners",
    "Plant": "control.plant",
    "Regressor": "estimators.regressor",
    "Unit": "priors.units.base",
    "World": "control.worlds.protocol",
    "architecture": "priors.architecture",
    "tune": "networks.tuning",
}


def __getattr__(name: str) -> Any:
    if name == "botorch":
        return importlib.import_module("proxygp.botorch")
    if name not in _MODULES:
        raise AttributeError(f"module 'proxygp' has no attribute {name!r}")
    return getattr(importlib.import_module(f"proxygp.{_MODULES[name]}"), name)
