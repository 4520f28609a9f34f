"""What the entries of an observation, an action and a disturbance are called."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from proxygp.errors import InputError, SettingError


class Names(NamedTuple):
    observation: list[str]
    action: list[str]
    disturbance: list[str]
    period: float | None = None  # between two steps


def place(setting: str, key: Any, names: Sequence[str]) -> int:
    """Of a name or an index. The command line gives indices as text."""
    if not isinstance(key, Integral) and str(key) in names:
        return names.index(str(key))
    number = str(key).removeprefix("state_")
    if not number.isdecimal():
        raise SettingError(setting, f" names no entry with {key!r}. Choose from {list(names)}.")
    if int(number) >= len(names):
        raise SettingError(setting, f" names entry {number}, and the last one is {len(names) - 1}.")
    return int(number)


def by_place(setting: str, given: Any, names: Sequence[str]) -> dict[int, Any]:
    if not hasattr(given, "keys"):
        raise SettingError(setting, f" must be a mapping from some of {names}, not {given!r}.")
    placed = {place(setting, key, names): value for key, value in given.items()}
    if len(placed) < len(given):
        raise SettingError(setting, " gives an entry twice. Give it once.")
    return placed


def in_order(role: str, given: Any, names: Sequence[str]) -> Any:
    """A dict or a row of a data frame as a list. Anything else is in order already."""
    if not hasattr(given, "keys"):
        return given
    named = {str(key): value for key, value in given.items()}
    if missing := [name for name in names if name not in named]:
        if isinstance(given, dict) or len(missing) < len(names):
            raise InputError(f"The {role} lacks {missing[0]!r}. It needs {list(names)}.")
        return given  # a series with labels of its own
    return [named[name] for name in names]


def numbers(given: Any) -> Tensor:
    """Flat, and empty if they are no numbers."""
    try:
        return torch.from_numpy(np.array(given, dtype=np.float64)).flatten()
    except (TypeError, ValueError):
        return torch.empty(0).double()
