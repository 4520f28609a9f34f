"""Model-predictive planners. A new file here registers its own."""

from proxygp.control.planners.base import PLANNERS, Planner, Policy, Returns
from proxygp.registry import import_submodules

import_submodules(__name__)

__all__ = ["PLANNERS", "Planner", "Policy", "Returns"]
