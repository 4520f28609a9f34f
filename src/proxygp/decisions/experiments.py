"""What `suggest` searches from: the inputs, the experiments so far, and any candidates."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from proxygp import checks
from proxygp.checks import is_number
from proxygp.decisions.optimizer import GOALS, MAX_COUNT
from proxygp.decisions.space import Choice, Point, Range, Space
from proxygp.errors import InputError
from proxygp.estimators.datasets import Candidates
from proxygp.estimators.regressor import Regressor
from proxygp.tables import Table
from proxygp.tables.cells import level_of, loosely
from proxygp.tables.messages import listed
from proxygp.tables.sheet import Sheet

_ONE_TARGET = "A search has one target and one goal. Bound the others: limits={cost:{high:5}}."
_FAR = 3  # times the span of the measured values
_CORNER = 0.05  # of a range
_SLOP = 0.03  # how far rounded parts may miss their total, as a share


@dataclass
class Experiments:
    space: Space
    target: str
    done: pd.DataFrame = field(default_factory=pd.DataFrame)  # the inputs of finished ones
    results: pd.DataFrame = field(default_factory=pd.DataFrame)  # the target and limited outcomes
    running: pd.DataFrame = field(default_factory=pd.DataFrame)
    limits: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    candidates: pd.DataFrame | None = None  # indexed by position in `table`
    table: Table | None = None
    declared: list[str] = field(default_factory=list)  # the inputs that `space=` restricts

    def in_space(self, point: Point) -> bool:
        return all(self.space.inputs[name].covers(point[name]) for name in self.declared)


def check_request(goal: Any, count: Any) -> None:
    if isinstance(goal, list):
        raise InputError(f"goal cannot be a list. {_ONE_TARGET}")
    checks.one_of("goal", goal, ["learn", *GOALS])
    checks.whole_number("count", count, 1, MAX_COUNT)


def finished_settings(
    sheet: Sheet, target: Any, features: Any, drop: Any
) -> tuple[pd.DataFrame, pd.Series]:
    """The inputs and results of a campaign's complete rows."""
    target = _one_target(sheet, target)
    names = sheet.inputs(features, drop, [target])
    names = sheet.settable(names, () if features is None else names)
    values = sheet.numbers(target).rename(target)
    x = sheet.settings(names, [name for name in names if sheet.is_text(name)])
    if len(gaps := x.index[values[x.index].isna()]):
        sheet.say(f"Rows without {target} are left out: {sheet.where(gaps)}.")
    x = x.drop(gaps)
    if values[x.index].nunique() < 2:
        raise InputError(f"{target} has the same value in every complete row, so none is best.")
    return x, values[x.index]


def from_model(regressor: Regressor, data: Candidates, target: Any) -> Experiments:
    """A saved model's training rows, with its encoded columns as the inputs."""
    model = regressor.model_
    only = len(model.targets) == 1 and target is None
    if (target := model.targets[0] if only else str(target)) not in model.targets:
        raise InputError(f"target must be one of the model's: {', '.join(model.targets)}.")
    done = pd.DataFrame(model.x.numpy(), columns=model.inputs)
    results = pd.DataFrame(model.y.numpy(), columns=model.targets)
    candidates = pd.DataFrame(regressor.inputs(data.x).numpy(), data.rows, model.inputs)
    space = Space.spanning(pd.concat([done, candidates]).to_dict("records"))
    return Experiments(space, target, done, results, candidates=candidates, table=data.table)


def from_tables(
    measured: Sheet | None,
    pool: Sheet | None,
    declared: dict[str, Any],
    limits: dict[str, tuple[Any, Any]],
    *,
    target: Any,
    features: Any,
    drop: Any,
) -> Experiments:
    if measured is None and (limits or not (pool or declared)):
        raise InputError("Give measured=FILE target=COLUMN or, to start afresh, space= or data=.")
    if measured:
        target = _one_target(measured, target)
    target = "value" if target is None else str(target)
    if (main := measured or pool) is None:
        return Experiments(Space.of(declared), target)
    limits = dict(zip(main.find("limits", list(limits)), limits.values(), strict=True))
    declared = dict(zip(main.find("space", list(declared)), declared.values(), strict=True))
    names = _input_names(main, pool, [target, *limits], list(declared), features, drop)

    text = [name for name in names if _is_text(main, name, declared.get(name))]
    sheets = {"done": measured, "pool": pool}
    frames = {key: own.settings(names, text, declared) for key, own in sheets.items() if own}
    rows = pd.concat(frames)
    if rows.empty:
        raise InputError(f"No row of {main.table.source} has all of {', '.join(names)}.")
    for name in text:
        levels = [level_of(str(level)) for level in declared.get(name, ())]
        spellings = _spellings(levels, list(rows[name].unique()))
        if name in declared:
            declared[name] = [spellings[level] for level in levels]
        for frame in (rows, *frames.values()):
            frame[name] = frame[name].map(spellings)
    ranges = {name: _asked(rows[name], declared.get(name), bool(pool)) for name in names}
    asked = Space.of(ranges if pool else _with_mixture(ranges, rows))
    if asked.size == 1 and not pool:
        raise InputError(f"No input varies in {main.table.source}. Give their ranges in space=.")
    result = Experiments(_tolerant(asked, rows), target, limits=limits, declared=list(declared))
    if pool:
        inside = [result.in_space(point) for point in frames["pool"].to_dict("records")]
        if not any(inside):
            raise InputError(f"No complete row of {pool.table.source} lies in the space.")
        result.candidates, result.table = frames["pool"][inside], pool.table
    if measured:
        _add_measurements(result, measured, frames["done"])
    return result


def _add_measurements(result: Experiments, sheet: Sheet, rows: pd.DataFrame) -> None:
    for name, own in result.space.inputs.items():
        if isinstance(own, Range) and own.log and len(bad := rows.index[rows[name] <= 0]):
            raise InputError(f"{name} has a log range, but is 0 or less in {sheet.where(bad)}.")
        outside = [row for row, value in rows[name].items() if not own.covers(value)]
        if outside and name in result.declared:
            where = sheet.where(outside)
            sheet.say(f"{name} is outside the space in {where}. The model still uses it.")
        if isinstance(own, Range) and name in result.declared and rows[name].nunique() > 2:
            ends = own.coordinates([rows[name].min(), rows[name].max()])
            if ends[1] < 0 or ends[0] > 1 or ends[1] - ends[0] < _CORNER:
                _say_far(sheet, f"the range of {name}, {own.low:g} to {own.high:g}", rows[name])
    target = result.target
    results = pd.DataFrame({name: sheet.numbers(name) for name in (target, *result.limits)})
    for name, bounds in result.limits.items():
        values = results[name].dropna()
        for bound in (bound for bound in bounds if is_number(bound) and bound):
            if (values - bound).abs().min() > _FAR * (values.max() - values.min()) > 0:
                _say_far(sheet, f"the limit of {bound:g} on {name}", values)
    finished = (sheet.failed(target) | results[target].notna())[rows.index]
    result.done, result.running = rows[finished], rows[~finished]
    result.results = results.loc[result.done.index]
    if len(result.running):
        sheet.say(f"Rows without {target} count as under way: {sheet.where(result.running.index)}.")


def _say_far(sheet: Sheet, bounds: str, values: pd.Series) -> None:
    sheet.say(
        f"The measured values run from {values.min():g} to {values.max():g}, which is far from "
        f"{bounds}. Check the units: 50% is read as 0.5."
    )


def _one_target(sheet: Sheet, target: Any) -> str:
    if len(names := sheet.find("target", target)) != 1:
        raise InputError(f"Name the one column to optimise, with target=COLUMN. {_ONE_TARGET}")
    return names[0]


def _input_names(
    main: Sheet,
    pool: Sheet | None,
    outcomes: list[str],
    ranged: list[str],
    features: Any,
    drop: Any,
) -> list[str]:
    named = ranged + main.find("features", features)
    if both := [name for name in outcomes[:1] if name in outcomes[1:]] + [
        name for name in named if name in outcomes
    ]:
        raise InputError(f"{both[0]!r} can be only one of target, limits and the inputs.")
    if both := [name for name in main.find("drop", drop) if name in ranged]:
        raise InputError(f"{both[0]!r} is in both space and drop. Take it out of one.")
    # An earlier suggestion may have been pasted in whole.
    ours = [f"{name}_{kind}" for name in outcomes for kind in ("mean", "std", "chance")]
    names = main.inputs(
        features, drop, outcomes[:1], [*outcomes, *ours, "source_line", "source_row"]
    )
    if features is not None:
        return [name for name in main.table.names if name in names + ranged]
    if pool and (absent := [n for n in names if n not in named and not pool.table.named(n)]):
        main.say(f"The candidates lack {', '.join(map(repr, absent))}, so these are not inputs.")
        names = [name for name in names if name not in absent]
    names = main.settable(names, named)
    if ranged and not pool and (others := [name for name in names if name not in ranged]):
        main.say(
            f"space= leaves out {listed(others, 30)}, which will be searched over the measured "
            "values. A column that is a result, not a setting, belongs in drop=[...] or limits=."
        )
    return names


def _is_text(sheet: Sheet, name: str, declared: Any) -> bool:
    if declared is None:
        return sheet.is_text(name)
    return isinstance(declared, list) and not all(map(is_number, declared))


def _spellings(listed: list[str], written: list[str]) -> dict[str, str]:
    """The table's first spelling of each label. Case tells short codes and listed labels apart."""
    has_words = any(len(label) > 2 for label in listed)

    def key(label: str) -> str | float:
        alike = [other for other in listed if loosely(other) == loosely(label)]
        is_code = len(label) <= 2 and label.isalpha() and not (alike and has_words)
        return label if is_code or len(alike) > 1 else loosely(label)

    first = {key(label): label for label in reversed(written + listed)}
    return {label: first[key(label)] for label in written + listed}


def _asked(column: pd.Series, declared: Any, pooled: bool) -> Any:
    """A range is of whole numbers only if all of the column's values are."""
    numeric = pd.api.types.is_numeric_dtype(column)
    whole = numeric and not pooled and bool((column % 1 == 0).all())
    if declared is not None:
        return {"step": None, **declared} if isinstance(declared, dict) and not whole else declared
    if not numeric or column.nunique() == 1:
        return column.unique().tolist()
    kind = int if whole else float
    return {"low": kind(column.min()), "high": kind(column.max())}


def _with_mixture(ranges: dict[str, Any], rows: pd.DataFrame) -> dict[str, Any]:
    """Columns that add up to one total in every row go on doing so, unless `space=` has a say."""
    given = {name: own for name, own in ranges.items() if isinstance(own, dict)}
    free = [n for n, own in given.items() if not (own.get("log") or own.get("step"))]
    free = [name for name in free if rows[name].nunique() > 1]
    values = rows[free].drop_duplicates().to_numpy(float)
    if any("total" in own for own in given.values()) or not 2 <= len(free) <= len(values) - 3:
        return ranges
    # The direction in which the rows vary least has equal weights on the parts.
    weights = np.abs(np.linalg.svd(values - values.mean(0), full_matrices=False)[2][-1])
    parts = weights > weights.max() / 2
    sums = values[:, parts].sum(1)
    total = float(f"{np.median(sums):.4g}")
    if np.ptp(sums) > _SLOP * min(abs(total), np.ptp(values[:, parts], axis=0).max()):
        return ranges
    names = [name for name, part in zip(free, parts, strict=True) if part]
    return ranges | {name: ranges[name] | {"total": total} for name in names}


def _tolerant(space: Space, rows: pd.DataFrame) -> Space:
    """The same points on offer, while the model may learn from any of the rows."""
    inputs: dict[str, Range | Choice] = {}
    for name, own in space.inputs.items():
        if isinstance(own, Range):
            inputs[name] = replace(own, margin=math.inf)
        else:
            others = [level for level in rows[name].unique().tolist() if level not in own.levels]
            inputs[name] = Choice(own.levels, others)
    return Space(inputs)
