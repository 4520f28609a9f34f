"""Checks of the points, values and limits that a search is given."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from proxygp.decisions.beliefs import Limits
from proxygp.decisions.space import Point, Space, is_number, plain
from proxygp.errors import InputError, about


def records(name: str, points: Any) -> list[Any]:
    """A data frame's rows, one point, or many."""
    if isinstance(points, pd.DataFrame):
        if points.columns.has_duplicates:
            raise InputError(f"{name} has a repeated column name. Name each column once.")
        return list(points.to_dict("records"))
    if isinstance(points, Mapping | pd.Series):
        return [dict(points)]
    if isinstance(points, str) or not isinstance(points, Iterable):
        raise InputError(f"{name} must be a list of dicts or a data frame, not {points!r}.")
    return list(points)


def checked_points(space: Space, points: Any, name: str = "points") -> list[Point]:
    result = []
    for row, point in enumerate(records(name, points)):
        with about(f"{name}[{row}]"):
            result.append(space.checked(point))
    return result


def checked_numbers(name: str, values: Any, count: int) -> list[float]:
    """One number for each point, with NaN for `None`."""
    if isinstance(values, pd.DataFrame):
        values = values.to_numpy()
    if getattr(values, "shape", ())[1:] == (1,):
        values = values[:, 0]
    values = plain(values)
    several = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    numbers = [plain(value) for value in values] if several else [values]
    if len(numbers) != count:
        raise InputError(f"{name} has {len(numbers)} entries for {count} points. Give one each.")
    for row, value in enumerate(numbers):
        if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
            numbers[row] = math.nan
        elif not (is_number(value) and abs(value) < 1e150):
            raise InputError(
                f"{name}[{row}] must be a finite number, or NaN for a failure, not {value!r}."
            )
    return [float(number) for number in numbers]


def checked_limits(limits: Any, space: Space) -> Limits:
    if not isinstance(limits, Mapping):
        raise InputError('limits must be a dict such as {"cost": (None, 5.0)}.')
    result = {}
    for name, bounds in limits.items():
        if not isinstance(name, str) or name in (*space.inputs, "points", "values"):
            raise InputError(
                f"limits cannot have the name {name!r}. Limits are on other measured outcomes; "
                "to restrict an input, narrow its range."
            )
        if not isinstance(bounds, tuple | list) or len(bounds) != 2:
            raise InputError(f"limits[{name!r}] must be (low, high), with None for an open end.")
        low = -math.inf if bounds[0] is None else plain(bounds[0])
        high = math.inf if bounds[1] is None else plain(bounds[1])
        if not all(is_number(end) or end in (-math.inf, math.inf) for end in (low, high)):
            raise InputError(f"limits[{name!r}] must hold numbers or None, not {bounds!r}.")
        if low >= high:
            raise InputError(f"limits[{name!r}] is empty: {low} is not below {high}.")
        result[name] = float(low), float(high)
    return result
