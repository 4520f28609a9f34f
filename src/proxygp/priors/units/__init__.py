"""Kinds of hidden unit. Every module here is imported, so a new file registers its own unit."""

from proxygp.priors.units.base import UNITS, Unit
from proxygp.registry import import_submodules

import_submodules(__name__)

__all__ = ["UNITS", "Unit"]
