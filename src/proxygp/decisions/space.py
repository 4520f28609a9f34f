"""The inputs of a search, and their three forms.

A *point* is a dict in the user's units. Its *coordinates* are a number per input: from 0 to 1 along
a range, or the position of a category. Its *features* are what the model sees.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from proxygp.checks import is_number, plain
from proxygp.errors import InputError, about

Array = NDArray[np.float64]
Point = dict[str, Any]

_FORMS = 'Write (low, high), (low, high, "log"), or a list of categories.'


@dataclass
class Range:
    low: float
    high: float
    log: bool = False
    step: float | None = None  # from `low`; where both are ints, so are the values
    total: float | None = None  # the ranges that give one total are a mixture that adds up to it
    margin: float = 0.0  # how many widths outside it a told value may lie

    def __post_init__(self) -> None:
        self.low, self.high, self.step = plain(self.low), plain(self.high), plain(self.step)
        if not (is_number(self.low) and is_number(self.high) and self.high - self.low < math.inf):
            raise InputError(f"{self.low!r} and {self.high!r} must be finite numbers. {_FORMS}")
        if self.low >= self.high:
            raise InputError(
                f"the range from {self.low} to {self.high} is empty. Put the lower end first, or "
                f"fix the input with the list [{self.low}]."
            )
        if not isinstance(self.log, bool):
            raise InputError(f"log must be true or false, not {self.log!r}.")
        if self.log and self.low <= 0:
            raise InputError(f"a log range must lie above zero, and this starts at {self.low}.")
        if self.step is not None and not (is_number(self.step) and self.step > 0 and self.size > 1):
            raise InputError(f"step must be positive and fit in the range, not {self.step!r}.")
        self.total = plain(self.total)
        if self.total is not None and (self.log or not is_number(self.total)):
            raise InputError("total must be a number, on a range without log.")

    @property
    def size(self) -> float:
        return math.floor((self.high - self.low) / self.step + 1e-9) + 1 if self.step else math.inf

    @cached_property
    def _ends(self) -> tuple[float, float]:
        """Half a step wider, so that the first and last values get their share of the draws."""
        half = (self.step or 0) / 2
        if self.log:
            return math.log(max(self.low - half, self.low / 2)), math.log(self.high + half)
        return self.low - half, self.high + half

    def covers(self, value: float) -> bool:
        return self.low <= value <= self.high

    def checked(self, value: Any) -> Any:
        if not is_number(value):
            raise InputError(f"{value!r} is not a finite number.")
        room = (self.margin + 1e-7) * (self.high - self.low)  # a bound may have been in float32
        if not self.low - room <= value <= self.high + room or (self.log and value <= 0):
            raise InputError(f"{value!r} is outside the range from {self.low} to {self.high}.")
        if self.step and not self.margin and self.total is None:
            steps = (value - self.low) / self.step
            if abs(steps - round(steps)) > 1e-6:
                raise InputError(f"{value!r} is not {self.low} plus whole steps of {self.step}.")
        return int(value) if isinstance(self.step, int) and value == int(value) else value

    def coordinates(self, values: Any) -> Array:
        values, (start, end) = np.asarray(values, float), self._ends
        return ((np.log(values) if self.log else values) - start) / (end - start)

    def _numbers(self, coordinates: Array) -> Array:
        values = np.interp(coordinates, (0, 1), self._ends)
        values = np.exp(values) if self.log else values
        if self.step:
            steps = np.round((values - self.low) / self.step).clip(0, self.size - 1)
            values = self.low + self.step * steps
        return values.clip(self.low, self.high)

    def values(self, coordinates: Array) -> list[Any]:
        numbers = self._numbers(coordinates).tolist()
        if isinstance(self.step, int) and isinstance(self.low, int):
            return [round(number) for number in numbers]
        return [float(f"{number:.15g}") for number in numbers] if self.step else numbers

    def snapped(self, coordinates: Array) -> Array:
        return self.coordinates(self._numbers(coordinates)) if self.step else coordinates.clip(0, 1)

    def features(self, coordinates: Array) -> Array:
        return coordinates[:, None] - 0.5


@dataclass
class Choice:
    levels: list[Any]
    retired: list[Any] = field(default_factory=list)  # may be told, and are never offered
    modelled: bool = True  # a pool's column of names says nothing about any other row

    def __post_init__(self) -> None:
        self.levels = [plain(level) for level in self.levels]
        if not self.levels:
            raise InputError("the list of categories is empty.")
        if odd := [level for level in self.levels if not _is_storable(level)]:
            raise InputError(f"categories are text, numbers or tuples of them, not {odd[0]!r}.")
        self._all = self.levels + self.retired
        self._positions = {level: i for i, level in enumerate(self._all)}
        if len(self._positions) < len(self._all):
            raise InputError(f"the categories {self.levels} have a repeat. List each once.")

    @property
    def size(self) -> float:
        return len(self.levels)

    def covers(self, value: Any) -> bool:
        return self._positions[value] < self.size

    def checked(self, value: Any) -> Any:
        if not _is_storable(value) or value not in self._positions:
            shown = ", ".join(map(repr, self.levels[:12])) + ", ..." * (self.size > 12)
            raise InputError(f"{value!r} is not one of {shown}.")
        return self._all[self._positions[value]]

    def coordinates(self, values: Any) -> Array:
        return np.array([self._positions[value] for value in values], float)

    def values(self, coordinates: Array) -> list[Any]:
        return [self._all[int(position)] for position in coordinates]

    def snapped(self, coordinates: Array) -> Array:
        return np.where(coordinates < self.size, coordinates, 0)

    def features(self, coordinates: Array) -> Array:
        count = len(self._all) if self.modelled else 1
        # Two categories need one indicator, and one needs none.
        shown = np.arange(count if count > 2 else count - 1)
        columns = (coordinates[:, None] == shown) - 1 / count
        if count > 2 and all(map(is_number, self._all)):  # their order may matter too
            ranks = np.argsort(np.argsort(self._all)) / (count - 1) - 0.5
            columns = np.column_stack([columns, ranks[coordinates.astype(int)]])
        return columns


@dataclass
class Space:
    inputs: dict[str, Range | Choice]

    def __post_init__(self) -> None:
        self._mixtures: dict[float, dict[int, Range]] = {}  # each total's parts, by position
        for position, own in enumerate(self.inputs.values()):
            if isinstance(own, Range) and own.total is not None:
                self._mixtures.setdefault(own.total, {})[position] = own
        for total, parts in self._mixtures.items():
            least, most = np.sum([(own.low, own.high) for own in parts.values()], 0)
            names = [list(self.inputs)[position] for position in parts]
            step, *other_steps = {own.step for own in parts.values()}
            if other_steps or (
                step and not all(_in_steps(own, total - least) for own in parts.values())
            ):
                raise InputError(
                    f"The parts {names} must share one step, which fits into each range and leads "
                    f"from their lower ends to the total of {total:g}. Or give none a step."
                )
            if len(parts) < 2 or not least < total < most:
                raise InputError(
                    f"The parts {names} cannot vary and add up to {total:g}. Give that total to "
                    "each part of the mixture, and ranges that can reach it."
                )

    @classmethod
    def of(cls, given: Any) -> "Space":
        if not isinstance(given, Mapping) or not given:
            raise InputError(f"space must be a dict with an entry for each input. {_FORMS}")
        inputs = {}
        for name, values in given.items():
            if not _is_storable(name := plain(name)):
                raise InputError(f"The names in space must be text, not {name!r}.")
            with about(f"space[{name!r}]"):
                inputs[name] = _input(values, given)
        return cls(inputs)

    @classmethod
    def spanning(cls, points: Sequence[Point]) -> "Space":
        """A pool's own space. Earlier trials may lie a little outside it."""
        inputs: dict[str, Range | Choice] = {}
        for name in points[0]:
            with about(f"candidates[{name!r}]"):
                inputs[name] = _spanning([plain(point.get(name)) for point in points])
        choices = [own for own in inputs.values() if isinstance(own, Choice)]
        names = [own for own in choices if own.size == len(points) > 2]
        for own in names if len(names) < len(inputs) else []:
            own.modelled = False
        return cls(inputs)

    @property
    def size(self) -> float:
        return math.prod(float(own.size) for own in self.inputs.values())

    @cached_property
    def ordered(self) -> NDArray[np.bool_]:
        return np.array([isinstance(own, Range) for own in self.inputs.values()])

    def checked(self, point: Any) -> Point:
        if not isinstance(point, Mapping):
            raise InputError(f"a point is a dict with the keys {list(self.inputs)}, not {point!r}.")
        if unknown := [name for name in point if name not in self.inputs]:
            raise InputError(f"there is no input {unknown[0]!r}, only {list(self.inputs)}.")
        result = {}
        for name, own in self.inputs.items():
            if name not in point:
                raise InputError(f"{name!r} is missing.")
            try:
                result[name] = own.checked(plain(point[name]))
            except InputError as error:
                raise InputError(f"{name} = {error}") from None
        return result

    def coordinates(self, points: Sequence[Point]) -> Array:
        inputs = self.inputs.items()
        return np.column_stack([own.coordinates([p[name] for p in points]) for name, own in inputs])

    def points(self, coordinates: Array) -> list[Point]:
        rows = zip(*self._each("values", coordinates), strict=True)
        return [dict(zip(self.inputs, row, strict=True)) for row in rows]

    def snapped(self, coordinates: Array) -> Array:
        """The nearest coordinates that may be offered."""
        snapped = np.column_stack(self._each("snapped", coordinates))
        for total, parts in self._mixtures.items():
            snapped[:, list(parts)] = _mixed(coordinates[:, list(parts)], [*parts.values()], total)
        return snapped

    def drawn(self, count: int, rng: np.random.Generator) -> Array:
        uniform = rng.random((count, len(self.inputs)))
        sizes = [own.size if isinstance(own, Choice) else 1 for own in self.inputs.values()]
        return self.snapped(np.where(self.ordered, uniform, np.floor(uniform * sizes)))

    def grid(self) -> Array:
        """Every point of a finite space."""
        axes = [
            own.coordinates(own.low + (own.step or 0) * np.arange(own.size))
            if isinstance(own, Range)
            else np.arange(own.size)
            for own in self.inputs.values()
        ]
        grid = np.array(list(product(*axes)), float)
        return grid[np.isclose(self.snapped(grid), grid).all(1)] if self._mixtures else grid

    def features(self, coordinates: Array) -> Array:
        return np.hstack(self._each("features", coordinates))

    def _each(self, method: str, coordinates: Array) -> list[Any]:
        columns = zip(self.inputs.values(), coordinates.T, strict=True)
        return [getattr(own, method)(column) for own, column in columns]


def _in_steps(own: Range, distance: float) -> bool:
    counts = np.array([distance, own.high - own.low]) / (own.step or 1)
    return bool(np.allclose(counts, counts.round(), rtol=0, atol=1e-6))


def _mixed(coordinates: Array, parts: Sequence[Range], total: float) -> Array:
    """The nearest parts that add up. Steps that rounding down leaves go to those that lost most."""
    if not (step := parts[0].step):
        return _balanced(coordinates, parts, total)
    sizes = np.array([own.size for own in parts])
    counts = _balanced((coordinates * sizes - 0.5) / (sizes - 1), parts, total) * (sizes - 1)
    whole = np.floor(counts)
    left = round((total - sum(own.low for own in parts)) / step) - whole.sum(1, keepdims=True)
    whole += (whole - counts).argsort(1).argsort(1) < left
    return np.asarray((whole + 0.5) / sizes)


def _balanced(coordinates: Array, parts: Iterable[Range], total: float) -> Array:
    """Shift all parts alike, within their ranges, until they add up. The shift is bisected."""
    lows, highs = np.array([(own.low, own.high) for own in parts]).T
    shift, step = np.zeros((len(coordinates), 1)), 1 + np.abs(coordinates).max(initial=0)
    for _ in range(45):
        step /= 2
        sums = (coordinates + shift).clip(0, 1) @ (highs - lows) + lows.sum()
        shift += step * np.sign(total - sums)[:, None]
    return np.asarray((coordinates + shift).clip(0, 1))


def _is_storable(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_storable, value))
    return type(value) in (str, bool, int, float, type(None)) and value == value


def _input(given: Any, space: Mapping[Any, Any]) -> Range | Choice:
    if isinstance(given, Range | Choice):
        return given
    if isinstance(given, tuple):
        if len(given) < 2 or given[2:] not in ((), ("log",)):
            raise InputError(f"{given!r} is not a range. {_FORMS}")
        given = {"low": given[0], "high": given[1], "log": len(given) == 3}
    if isinstance(given, Mapping):
        if not {"low", "high"} <= set(given) <= {"low", "high", "log", "step", "total"}:
            raise InputError(f"a range has low, high and perhaps log, step or total, not {given}.")
        return Range(**{"step": 1 if _is_whole(given, space) else None, **given})
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise InputError(f"{given!r} is neither a range nor a list. {_FORMS}")
    return Choice(list(given))


def _is_whole(given: Mapping[str, Any], space: Mapping[Any, Any]) -> bool:
    """Two ints make an integer range. A mixture's parts go together; shares of 1 never are."""
    parts = [given]
    if (total := given.get("total")) is not None:
        if not is_number(total) or total % 1 or total == 1:
            return False
        parts = [
            own for own in space.values() if isinstance(own, Mapping) and own.get("total") == total
        ]
    ends = [own.get(end) for own in parts for end in ("low", "high")]
    return all(isinstance(end, Integral) for end in ends) and all(
        own.get("step", 1) == 1 for own in parts
    )


def _spanning(values: list[Any]) -> Range | Choice:
    for row, value in enumerate(values):
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            raise InputError(f"row {row} has {value}. Fill it in, or drop the row.")
    if not all(map(is_number, values)):
        if odd := [value for value in values if not _is_storable(value)]:
            raise InputError(f"{odd[0]!r} is neither text nor a number. Convert the column.")
        return Choice(list(dict.fromkeys(values)))
    low, high = min(values), max(values)
    return Range(low, high if high > low else low + max(abs(low), 1), margin=1.0)
