"""Parts that register themselves, so that adding one takes one new file."""

import importlib
import pkgutil


def import_submodules(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
