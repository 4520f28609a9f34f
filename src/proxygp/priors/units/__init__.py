"""Kinds of hidden unit. Every module here is imported, so a new file registers its own unit."""

import importlib
import pkgutil

from proxygp.priors.registry import UNITS
from proxygp.priors.units.base import Unit

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["UNITS", "Unit"]
