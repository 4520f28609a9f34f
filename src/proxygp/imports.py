"""Users' own code, named by a dotted path."""

import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from proxygp.errors import InputError

_allowed: ContextVar[bool] = ContextVar("imports_allowed", default=True)


def named(path: str) -> Any:
    """What `package.module.name` refers to."""
    module, _, name = path.rpartition(".")
    if not _allowed.get():
        if name not in vars(sys.modules.get(module, object)):
            raise InputError(
                f"The file names {path}, and a file may not import code. If you trust it, import "
                f"{module} first; for proxygp predict, add imports=[{module}]."
            )
        return vars(sys.modules[module])[name]
    if (here := str(Path.cwd())) not in sys.path:  # where users' own code usually lies
        sys.path.append(here)
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # anything can go wrong in another package's import
        raise InputError(
            f"Cannot import {path} ({type(error).__name__}: {error}). Its module must be "
            "installed, on PYTHONPATH or in the working directory."
        ) from error


def named_subclass(path: str, base: type) -> Any:
    found = named(path)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{path} must be a subclass of {base.__module__}.{base.__name__}.")
    return found


@contextmanager
def no_imports() -> Iterator[None]:
    """While a file's names are in use, they find only what the program has already imported."""
    token = _allowed.set(False)
    try:
        yield
    finally:
        _allowed.reset(token)
