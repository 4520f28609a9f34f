"""Checks of single settings. Each failure names the setting."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from proxygp.errors import SettingError

MAX_SEED = 2**63 - 1


def whole_number(name: str, value: Any, least: int = 1, most: int | None = None) -> None:
    valid = isinstance(value, Integral) and not isinstance(value, bool)
    if not valid or value < least or (most is not None and value > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise SettingError(name, f" must be a whole number {bounds}, not {value!r}.")


def number(name: str, value: Any, least: float = 0, most: float = math.inf) -> None:
    if not is_number(value) or not least <= value <= most:
        bounds = f" of at least {least}" if math.isfinite(least) else ""
        bounds = f" from {least} to {most}" if math.isfinite(most) else bounds
        raise SettingError(name, f" must be a finite number{bounds}, not {value!r}.")


def positive(name: str, value: Any, below: float = math.inf) -> None:
    if not is_number(value) or not 0 < value < below:
        bound = f" below {below}" if math.isfinite(below) else ""
        raise SettingError(name, f" must be a positive number{bound}, not {value!r}.")


def one_of(name: str, value: Any, allowed: Collection[Any]) -> None:
    if not any(
        value is option or (isinstance(value, str) and value == option) for option in allowed
    ):
        raise SettingError(name, f" must be one of {', '.join(map(str, allowed))}, not {value!r}.")


def flag(name: str, value: Any) -> None:
    one_of(name, value, (True, False))


def text(name: str, value: Any) -> None:
    if not isinstance(value, str):
        raise SettingError(name, f" must be text, not {value!r}.")


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def plain(value: Any) -> Any:
    """NumPy's and PyTorch's scalars as Python's."""
    return value.item() if getattr(value, "ndim", None) == 0 else value
