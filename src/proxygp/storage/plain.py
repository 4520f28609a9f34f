"""What a file may hold: tensors and plain data, since loading anything else could run code."""

import os
import sys
from collections.abc import Mapping
from enum import Enum
from numbers import Integral, Real
from typing import Any

from proxygp.errors import InputError

_SCALARS = (type(None), bool, int, float, str, bytes)


def plain(value: Any, where: str = "") -> Any:
    """NumPy's values, enums and paths as the data that they stand for. The rest is refused."""
    # Neither is imported here, since a sweep's launcher needs only JSON.
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if type(value) in _SCALARS or (torch and isinstance(value, torch.Tensor)):
        return value
    if isinstance(value, Enum):
        return plain(value.value, where)
    if isinstance(value, Mapping):
        return {plain(k, where): plain(v, f"{where}.{k}") for k, v in value.items()}
    if isinstance(value, list | tuple):
        entries = [plain(entry, where) for entry in value]
        return entries if isinstance(value, list) else tuple(entries)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if numpy and isinstance(value, numpy.ndarray | numpy.bool_):
        return plain(value.tolist(), where)
    if isinstance(value, Real) and not (numpy and isinstance(value, numpy.timedelta64)):
        return int(value) if isinstance(value, Integral) else float(value)
    raise InputError(
        f"Cannot save {value!r} (in {where.lstrip('.')}): a file holds no {type(value).__name__}. "
        "Use a number or text in its place. Nothing was written."
    )
