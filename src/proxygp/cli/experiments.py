"""What `suggest` searches from: the inputs, the experiments so far, and any candidates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import OmegaConf

from proxygp.cli.datasets import read_candidates
from proxygp.cli.job import Job
from proxygp.cli.schemas.decisions import SuggestConfig
from proxygp.cli.sheets import Sheet, say
from proxygp.decisions.space import Choice, Point, Range, Space, is_number
from proxygp.errors import InputError, about
from proxygp.estimators.regressor import Regressor
from proxygp.tables import Table
from proxygp.tables.columns import level_of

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


def from_model(config: SuggestConfig, job: Job) -> Experiments:
    """A saved model's training rows, with its encoded columns as the inputs."""
    if config.data is None:
        raise InputError("model= needs data=CANDIDATES. To search ranges, give measured= instead.")
    for key in ("measured", "features", "space", "limits"):
        if getattr(config, key) is not None:
            raise InputError(f"model= and {key}= do not go together. Give measured=, not model=.")
    regressor = Regressor.load(job.path(config.model), config.device)
    model, data = regressor.model_, read_candidates(regressor, config, job)
    only = len(model.targets) == 1 and config.target is None
    if (target := model.targets[0] if only else str(config.target)) not in model.targets:
        raise InputError(f"target must be one of the model's: {', '.join(model.targets)}.")
    done = pd.DataFrame(model.x.numpy(), columns=model.inputs)
    results = pd.DataFrame(model.y.numpy(), columns=model.targets)
    candidates = pd.DataFrame(regressor.inputs(data.x).numpy(), data.rows, model.inputs)
    space = Space.spanning(pd.concat([done, candidates]).to_dict("records"))
    return Experiments(space, target, done, results, candidates=candidates, table=data.table)


def from_tables(config: SuggestConfig, job: Job) -> Experiments:
    declared, limits = (_mapping(key, getattr(config, key), job) for key in ("space", "limits"))
    if config.measured is None and (limits or not (config.data or declared)):
        raise InputError("Give measured=FILE target=COLUMN or, to start afresh, space= or data=.")
    if config.measured is not None and (config.target is None or isinstance(config.target, list)):
        raise InputError(f"Name the one column to {config.goal}imise, with target=COLUMN.")
    measured, pool = (
        None if path is None else Sheet.read(str(path), config.read, job)
        for path in (config.measured, config.data)
    )
    target = "value" if config.target is None else str(config.target)
    if (main := measured or pool) is None:
        return Experiments(Space.of(declared), target)
    if measured:
        [target] = measured.find("target", config.target)
    limits = dict(
        zip(main.find("limits", list(limits)), map(_bounds, limits.values()), strict=True)
    )
    declared = dict(zip(main.find("space", list(declared)), declared.values(), strict=True))
    names = _input_names(config, main, pool, [target, *limits], list(declared))

    text = [name for name in names if _is_text(main, name, declared.get(name))]
    frames = {key: s.frame(names, text) for key, s in (("done", measured), ("pool", pool)) if s}
    rows = pd.concat(frames)
    if rows.empty:
        raise InputError(f"No row of {main.table.source} has all of {', '.join(names)}.")
    for name in text:
        if name in declared:
            declared[name] = [level_of(str(level)) for level in declared[name]]
        spellings = _spellings([*declared.get(name, ()), *rows[name]])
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
            raise InputError(
                f"{name} has a log range, but is not above zero in {sheet.where(bad)}."
            )
        outside = [row for row, value in rows[name].items() if not own.covers(value)]
        if outside and name in result.declared:
            say(f"{name} is outside the space in {sheet.where(outside)}. The model still uses it.")
    target = result.target
    results = pd.DataFrame({name: sheet.numbers(name) for name in (target, *result.limits)})
    finished = (sheet.failed(target) | results[target].notna())[rows.index]
    result.done, result.running = rows[finished], rows[~finished]
    result.results = results.loc[result.done.index]
    if len(result.running):
        say(f"Rows without {target} count as under way: {sheet.where(result.running.index)}.")


def _input_names(
    config: SuggestConfig, main: Sheet, pool: Sheet | None, outcomes: list[str], declared: list[str]
) -> list[str]:
    named = declared + ([] if config.features is None else main.find("features", config.features))
    if both := [name for name in outcomes[:1] if name in outcomes[1:]] + [
        name for name in named if name in outcomes
    ]:
        raise InputError(f"{both[0]!r} can be only one of target, limits and the inputs.")
    if config.features is not None:
        return [name for name in main.table.names if name in named]
    # An earlier suggestion may have been pasted in whole.
    ours = [f"{outcomes[0]}_mean", f"{outcomes[0]}_std", "source_line", "source_row"]
    names = [name for name in main.table.names if name not in outcomes + ours]
    if pool and (absent := [n for n in names if n not in named and not pool.table.named(n)]):
        say(f"The candidates lack {', '.join(map(repr, absent))}, so these are not inputs.")
        names = [name for name in names if name not in absent]
    return main.inputs_among(names, named)


def _is_text(sheet: Sheet, name: str, declared: Any) -> bool:
    if declared is None:
        return sheet.is_text(name)
    return isinstance(declared, list) and not all(map(is_number, declared))


def _spellings(labels: list[str]) -> dict[str, str]:
    """The first way in which each word is written. Case tells only short codes apart."""
    first = {label.casefold(): label for label in reversed(labels)}
    return {label: first[label.casefold()] if len(label) > 2 else label for label in labels}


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


def _mapping(key: str, given: Any, job: Job) -> dict[str, Any]:
    if isinstance(given, str):
        try:
            given = OmegaConf.to_container(OmegaConf.load(job.path(given)))
        except Exception as error:  # of the file system, YAML or OmegaConf
            raise InputError(f"Cannot read {key}={given} as a YAML file: {error}") from None
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{key} must give each column's bounds, as in {{heat: {{high: 90}}}}.")
    return {str(name): own for name, own in (given or {}).items()}


def _bounds(given: Any) -> tuple[Any, Any]:
    with about("limits"):
        if not isinstance(given, Mapping) or not given or set(given) - {"low", "high"}:
            raise InputError(f"each is written {{low: 1, high: 5}}, with either end, not {given}.")
    return given.get("low"), given.get("high")
