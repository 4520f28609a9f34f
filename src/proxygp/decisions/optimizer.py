"""Bayesian optimisation, by asking for trials and telling their results."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd

from proxygp import checks
from proxygp.checks import is_number, plain
from proxygp.decisions.beliefs import Beliefs, Limits, Trial
from proxygp.decisions.domains import Feasible, Pool, Region, keys, propose
from proxygp.decisions.space import Array, Choice, Point, Range, Space
from proxygp.errors import InputError, about
from proxygp.runtime import standard_defaults, stream_seed
from proxygp.storage import PathLike, read_state, write_state

GOALS = {"min": 1, "max": -1}  # the sign that makes a value a cost
MAX_COUNT = 1000  # of the points in a batch

_KIND = "search"
_LISTED = 4096  # a space with no more points than this is scored in full
_ROUNDING = 0.02  # of each range: how far a result may be from the pending point that it answers


class Optimizer:
    """Finds the inputs that give the lowest or highest value, in few trials.

    Args:
        space: For each input, `(low, high)`, `(low, high, "log")` or a list of categories. Two
            ints make an integer range. `{"low": 20, "high": 90, "step": 5}` is a range in steps.
            Ranges that give the same `"total"` are parts of a mixture that adds up to it.
        goal: "min" or "max".
        seed: The same seed and calls give the same suggestions.
        candidates: A list of dicts or a data frame. Only its rows are offered, each once. With it,
            `space` is optional.
        feasible: A function of a point. Only points for which it is true are offered.
        limits: `(low, high)` for other measured outcomes, by name, with None for an open end.
        initial: Points are spread out until this many trials have finished. By default it is one
            more than the inputs, from 4 to 10, and 2 for a pool.
    """

    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        goal: str = "min",
        seed: int = 0,
        *,
        candidates: Any = None,
        feasible: Feasible | None = None,
        limits: Mapping[str, Any] | None = None,
        initial: int | None = None,
    ) -> None:
        checks.one_of("goal", goal, GOALS)
        checks.whole_number("seed", seed, 0, checks.MAX_SEED)
        if feasible is not None and not callable(feasible):
            raise InputError(f"feasible must be a function of a point, not {feasible!r}.")
        if space is None and candidates is None:
            raise InputError("Give a space to search, or candidates to choose among.")
        rows = None if candidates is None else _records("candidates", candidates)
        if rows is not None and not (rows and all(isinstance(r, Mapping) and r for r in rows)):
            raise InputError("candidates must be a data frame or a list of dicts, and not empty.")
        self._space = Space.spanning(rows) if rows and space is None else Space.of(space)
        self._candidates = _checked_points(self._space, rows, "candidates") if rows else None
        if initial is None:
            initial = 2 if rows else min(max(len(self._space.inputs) + 1, 4), 10)
        checks.whole_number("initial", initial)
        self.goal, self.seed, self._initial = str(goal), int(seed), int(initial)
        self._limits = _checked_limits({} if limits is None else limits, self._space)
        self._feasible = feasible
        points = self._candidates
        if points is None and self._space.size <= _LISTED:
            points = self._space.points(self._space.grid())
        self._domain = (
            Region(self._space, feasible) if points is None else Pool(points, self._space, feasible)
        )
        self._trials: list[Trial] = []
        self._pending: list[Point] = []
        self._offered: list[Point] = []
        self._beliefs: Beliefs | None = None

    @standard_defaults()
    def ask(self, count: int = 1) -> list[Point]:
        """The points to try next. They are pending until they are told or cancelled."""
        checks.whole_number("count", count, 1, MAX_COUNT)
        beliefs, space = self._current_beliefs(), self._space
        rng = np.random.default_rng(stream_seed(self.seed, "ask", len(self._offered)))
        pending = space.coordinates(self._pending)
        taken = {*keys(beliefs.coordinates), *keys(space.coordinates(self._offered))}
        search = self._domain, beliefs, len(self._trials) >= self._initial
        found = propose(*search, pending, taken, count, rng)
        if len(found) < count and self._candidates is None:  # all are tried, so repeat the best
            pending = np.vstack([pending, found])
            repeats = propose(*search, pending, set(keys(pending)), count - len(found), rng)
            found = np.vstack([found, repeats])
        if not len(found):
            raise InputError(self._why_none_is_left())
        if len(found) < count:
            warnings.warn(f"Only {len(found)} of the {count} points are left to try.", stacklevel=3)
        points = self._domain.points(found)
        self._pending += points
        self._offered += points
        return [dict(point) for point in points]

    def tell(self, points: Any, values: Any, **outcomes: Any) -> None:
        """Add results, of points asked for or not. NaN marks a failed trial.

        Each outcome in `limits` is a keyword. If anything is refused, nothing is added.
        """
        points = _checked_points(self._space, points)
        values = _checked_numbers("values", values, len(points))
        if unknown := [name for name in outcomes if name not in self._limits]:
            raise InputError(f"There is no limit on {unknown[0]!r}. Name it in limits=.")
        columns = {}
        for name in self._limits:
            if name not in outcomes and not all(map(math.isnan, values)):
                raise InputError(f"{name!r} has a limit, so tell needs {name}=[...] too.")
            columns[name] = _checked_numbers(name, outcomes.get(name, values), len(points))
        trials = []
        for row, (point, value) in enumerate(zip(points, values, strict=True)):
            own = {name: column[row] for name, column in columns.items()}
            met = all(low <= own[name] <= high for name, (low, high) in self._limits.items())
            feasible = self._feasible is None or bool(self._feasible(dict(point)))
            trials.append(Trial(point, value, own, met and feasible and not math.isnan(value)))
        self._pending = self._pending_without(points)
        self._trials, self._beliefs = self._trials + trials, None

    def reserve(self, points: Any) -> None:
        """Mark trials that were started without `ask` as pending."""
        points = _checked_points(self._space, points)
        self._pending += points
        self._offered += points

    def cancel(self, points: Any) -> None:
        """Give up pending points without a result. They may be offered again."""
        points = _checked_points(self._space, points)
        if unknown := [point for point in points if point not in self._pending]:
            raise InputError(f"{unknown[0]} is not pending, so it cannot be cancelled.")
        self._pending = [point for point in self._pending if point not in points]
        self._offered = [point for point in self._offered if point not in points]

    @property
    @standard_defaults()
    def best(self) -> tuple[Point, float]:
        """The trial that the model believes best among those allowed, and its observed value."""
        if not len(ranking := self._current_beliefs().ranking):
            if all(math.isnan(trial.value) for trial in self._trials):
                raise InputError("There is no best trial yet, since none has a value.")
            rules = [f"the limit on {name}" for name in self._limits]
            raise InputError(
                "There is no best trial yet, since none has met "
                f"{' and '.join(rules + ['feasible'] * bool(self._feasible))}. Ask for more."
            )
        trial = self._trials[ranking[0]]
        return dict(trial.point), trial.value

    @property
    def pending(self) -> list[Point]:
        return [dict(point) for point in self._pending]

    @property
    def trials(self) -> pd.DataFrame:
        """Everything told, in order: inputs, limited outcomes, `value`, and whether `allowed`.

        An input or outcome with one of those two names gets a trailing underscore.
        """
        added = ["value", "allowed"]
        names = [f"{n}_" if n in added else n for n in (*self._space.inputs, *self._limits)]
        rows = [[*t.point.values(), *t.outcomes.values(), t.value, t.allowed] for t in self._trials]
        return pd.DataFrame(rows, columns=names + added)

    @standard_defaults()
    def predict(self, points: Any) -> tuple[Array, Array]:
        """The mean and standard deviation of a new measurement. NaN until two values differ."""
        coordinates = self._space.coordinates(_checked_points(self._space, points))
        if (model := self._current_beliefs().objective) is None or not len(coordinates):
            return np.full(len(coordinates), np.nan), np.full(len(coordinates), np.nan)
        mean, std = model.predict(self._space.features(coordinates))
        return GOALS[self.goal] * mean, std

    @standard_defaults()
    def predict_limits(self, points: Any) -> dict[str, Array]:
        """Each limited outcome's mean, standard deviation and chance of meeting its limit."""
        x = self._space.features(self._space.coordinates(_checked_points(self._space, points)))
        result = {name: np.full((3, len(x)), np.nan) for name in self._limits}
        for name, limit in self._current_beliefs().limits.items():
            result[name][:] = *limit.model.predict(x), np.exp(limit.log_chance(x))
        return result

    def save(self, path: PathLike) -> None:
        """Write one file, from which `load` goes on exactly as this search would."""
        state = {
            "space": {name: asdict(own) for name, own in self._space.inputs.items()},
            "arguments": {
                "goal": self.goal,
                "seed": self.seed,
                "candidates": self._candidates,
                "limits": self._limits,
                "initial": self._initial,
            },
            "has_feasible": self._feasible is not None,
            "trials": [tuple(trial) for trial in self._trials],
            "pending": self._pending,
            "offered": self._offered,
        }
        write_state(path, _KIND, state)

    @classmethod
    def load(cls, path: PathLike, feasible: Feasible | None = None) -> Self:
        """A file holds no code, so a search that had `feasible` needs it again."""
        state = read_state(path, _KIND)
        try:
            if state["has_feasible"] and feasible is None:
                raise InputError(
                    f"The search in {path} had a feasible function, which a file cannot hold. "
                    "Pass it again: Optimizer.load(path, feasible=...)."
                )
            space = {
                n: (Choice if "levels" in v else Range)(**v) for n, v in state["space"].items()
            }
            search = cls(space, feasible=feasible, **state["arguments"])
            search._trials = [Trial(*trial) for trial in state["trials"]]
            search._pending, search._offered = list(state["pending"]), list(state["offered"])
        except (KeyError, TypeError) as error:
            raise InputError(f"The search {path} is incomplete ({error}).") from None
        return search

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_beliefs": None}

    def _current_beliefs(self) -> Beliefs:
        if self._beliefs is None:
            sign = GOALS[self.goal]
            self._beliefs = Beliefs(self._space, self._trials, sign, self._limits, self.seed)
        return self._beliefs

    def _pending_without(self, told: list[Point]) -> list[Point]:
        """Each result answers one pending point: its own, or one that was rounded to make it."""
        pending, results = map(self._space.coordinates, (self._pending, told))
        waiting, unused = np.ones(len(pending), bool), np.ones(len(told), bool)
        for tolerance in (1e-9, _ROUNDING):
            for row in np.flatnonzero(waiting):
                gaps = np.where(unused, np.abs(results - pending[row]).max(1), np.inf)
                if gaps.min(initial=np.inf) <= tolerance:
                    waiting[row] = unused[gaps.argmin()] = False
        return [point for point, waits in zip(self._pending, waiting, strict=True) if waits]

    def _why_none_is_left(self) -> str:
        if self._candidates is not None:
            reasons = "measured, pending or infeasible" if self._feasible else "measured or pending"
            return (
                f"The pool is exhausted: each of its {len(self._candidates):,} candidates is "
                f"{reasons}. Start a search with more candidates."
            )
        if self._feasible is None:
            return "Every point of the space is pending. Tell their results, or cancel some."
        return (
            "Found no point that is feasible and not pending. Check feasible, narrow the ranges, "
            "or tell a feasible point to start from. For a fixed sum, give its ranges a total."
        )


def _records(name: str, points: Any) -> list[Any]:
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


def _checked_points(space: Space, points: Any, name: str = "points") -> list[Point]:
    result = []
    for row, point in enumerate(_records(name, points)):
        with about(f"{name}[{row}]"):
            result.append(space.checked(point))
    return result


def _checked_numbers(name: str, values: Any, count: int) -> list[float]:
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


def _checked_limits(limits: Any, space: Space) -> Limits:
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
