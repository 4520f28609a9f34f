"""The units that an expression can name: ours, the program's own, and installed packages'."""

import inspect
import re
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

from proxygp.errors import InputError
from proxygp.imports import named_subclass

if TYPE_CHECKING:
    from proxygp.priors.units.base import Unit

ENTRY_POINTS = "proxygp.units"
AUTO = "auto"

UNITS: dict[str, type["Unit"]] = {}


def default_name(unit: type) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])", "_", unit.__name__).lower()


def register(unit: type["Unit"]) -> None:
    """A class may replace its own earlier definition, as when a notebook's cell runs again."""
    name = unit.name
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(f"The name of {_path(unit)} must be a word such as 'sine', not {name!r}.")
    owner = "the search over kernels" if name == AUTO else _path(UNITS.get(name, unit))
    if owner != _path(unit):
        raise InputError(
            f"{_path(unit)} cannot be called {name!r}: that name belongs to {owner}. "
            'Give the class another one, with name = "...".'
        )
    UNITS[name] = unit


def find_unit(name: str) -> type["Unit"] | None:
    """Imports only the packages that offer this name, so a broken one stops no other work."""
    if re.match(r"\w+\.[A-Za-z_]", name):
        from proxygp.priors.units.base import Unit  # which imports this module

        return named_subclass(name, Unit)
    for entry in _installed():
        if entry.name == name:
            _load(entry)
    return UNITS.get(name)


def unit_names() -> list[str]:
    return sorted(UNITS.keys() | {entry.name for entry in _installed()})


@cache
def _installed() -> tuple[EntryPoint, ...]:
    return tuple(entry_points(group=ENTRY_POINTS))


def _load(entry: EntryPoint) -> None:
    source = f"The entry point '{entry.name} = {entry.value}' in the group {ENTRY_POINTS}"
    try:
        loaded = entry.load()
    except Exception as error:  # anything can go wrong in another package's import
        raise InputError(
            f"{source} failed to load ({type(error).__name__}: {error}). "
            "Mend or uninstall its package."
        ) from error
    unit = UNITS.get(entry.name)
    offered = vars(loaded).values() if inspect.ismodule(loaded) else [loaded]
    if unit is None or not any(unit is value for value in offered):
        owner = f" That name belongs to {_path(unit)}." if unit else ""
        raise InputError(
            f"{source} must point to a subclass of proxygp.Unit named {entry.name!r}.{owner}"
        )


def _path(unit: type) -> str:
    return f"{unit.__module__}.{unit.__qualname__}"
