"""Users' tables as a model's inputs and targets, and which of their rows are held out."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from proxygp import checks
from proxygp.errors import InputError
from proxygp.estimators.base import Array, Estimator
from proxygp.rows import numbered
from proxygp.runtime import stream_seed
from proxygp.tables import Encoding, Table
from proxygp.tables.columns import CategoryColumn, DateColumn
from proxygp.tables.messages import counted, listed
from proxygp.tables.sheet import Sheet

MIN_ROWS = 5
SPLITS = ("auto", "random", "time", "groups")
_MIN_DATES = 3  # for a table to count as ordered by them
_LEAST_TRAINING_ROWS = 2

Numbers = NDArray[np.intp]


class Split(NamedTuple):
    """Inputs and targets, to train on and held out."""

    train: tuple[pd.DataFrame, pd.DataFrame]
    test: tuple[pd.DataFrame, pd.DataFrame]


class Labelled(NamedTuple):
    """The usable rows of a training table. `rows` holds their positions in it."""

    x: pd.DataFrame
    y: pd.DataFrame  # numbers, or one categorical column
    inputs: Encoding
    sheet: Sheet
    rows: Numbers
    groups: Numbers | None

    @property
    def has_labels(self) -> bool:
        return isinstance(self.y.dtypes.iloc[0], pd.CategoricalDtype)


class Candidates(NamedTuple):
    """A table to predict. `x` holds the rows whose positions are in `rows`."""

    table: Table
    x: Any
    rows: Numbers


def read_labelled(
    sheet: Sheet, target: Any, features: Any, drop: Any, groups: Any, *, gaps: bool, labels: bool
) -> Labelled:
    """With `gaps`, a row needs only some of its inputs. With `labels`, the target may hold them."""
    table = sheet.table
    targets = Encoding.infer_targets(table, sheet.find("target", target))
    if isinstance(first := targets.parts[0], CategoryColumn) and not labels:
        raise InputError(
            f"The target {first.name!r} holds labels ({listed(first.levels)}), and this command "
            "needs numbers."
        )
    if isinstance(groups, list):
        raise InputError("groups takes one column: groups=COLUMN.")
    group = sheet.find("groups", groups)
    inputs = Encoding.infer(table, sheet.inputs(features, drop, targets.columns, group))
    x, y = sheet.encoded(inputs, targets)
    rows = np.flatnonzero(_usable(x, gaps) & _usable(y, gaps=False))
    if left_out := len(table) - len(rows):
        sheet.say(f"Rows left out for missing values: {left_out:,} of {len(table):,}.")
    if len(rows) < MIN_ROWS:
        raise InputError(
            f"{table.source} has {len(rows)} usable rows, and at least {MIN_ROWS} are needed. Add "
            "rows, or leave out columns with gaps by drop=[...]."
        )
    if gappy := int(x.iloc[rows].isna().any(axis=1).sum()):
        sheet.say(f"Kept {counted(gappy, 'row')} with gaps, which take the values of similar rows.")
    x, y = (frame.iloc[rows].reset_index(drop=True) for frame in (x, y))
    if isinstance(first, CategoryColumn):
        y = _labels(first, y, sheet)
    numbers = None
    for names in map(sheet.labels, group):  # a row without a name stands alone
        numbers = pd.factorize(names.where(names.notna(), names.index))[0][rows]
    return Labelled(x, y, inputs, sheet, rows, numbers)


def split_rows(data: Labelled, asked: str, fraction: float, seed: int) -> tuple[str, Split]:
    """The kind of split, with `auto` settled, and its rows."""
    checks.one_of("split", kind := asked, SPLITS)
    checks.positive("test_fraction", fraction, below=1)
    if kind == "groups" and data.groups is None:
        raise InputError("split=groups needs the column that names them: groups=COLUMN.")
    dates = _dates(data)
    ordered = [name for name, times in dates.items() if _is_ordered(times)]
    if kind == "auto":
        kind = "groups" if data.groups is not None else "time" if ordered else "random"
    times, how = None, "random rows are held out"
    if kind == "time":
        name = next(iter(ordered or dates), None)
        times = np.arange(len(data.x), dtype=float) if name is None else dates[name]
        how = f"the last rows {'of the file' if name is None else f'by {name!r}'} are held out"
    elif kind == "groups":
        how = "whole groups are held out"
    elif dates and asked == "auto":
        how += ", since the dates are not in order. To score a forecast, set split=time"
    groups = None if kind == "random" else data.groups
    split = hold_out(data.x, data.y, fraction, seed, groups=groups, times=times)
    data.sheet.say(f"split={kind}: {how}.")
    seen, new = (set(settings_of(data.x)[x.index]) for x, _ in split)
    if len(seen | new) < len(data.x):
        outcome = "Some are on both sides" if seen & new else "The score is that of new settings"
        settings = counted(len(seen | new), "setting")
        data.sheet.say(f"The rows repeat {settings} of the inputs. {outcome}.")
    return kind, split


def read_candidates(model: Estimator, sheet: Sheet, *, gaps: bool = False) -> Candidates:
    if model.columns_ is not None:
        inputs = Encoding.from_dict(model.columns_)
    else:  # fitted on numbers in Python: by a data frame's names, or else by position
        inputs = Encoding.numeric(getattr(model, "feature_names_in_", range(model.n_features_in_)))
    table, [x] = sheet.table, sheet.encoded(inputs)
    x = x[_usable(x, gaps)]
    if x.empty:
        raise InputError(f"No row of {table.source} has usable values for the model's inputs.")
    if gappy := int(x.isna().any(axis=1).sum()):
        sheet.say(f"Predictions are less certain for the {counted(gappy, 'row')} with gaps.")
    named = model.columns_ is not None or hasattr(model, "feature_names_in_")
    return Candidates(table, x if named else x.to_numpy(), x.index.to_numpy())


def _usable(values: pd.DataFrame, gaps: bool) -> NDArray[np.bool_]:
    present = values.notna().to_numpy()
    return np.asarray(present.any(1) if gaps else present.all(1))


def _labels(column: CategoryColumn, indicators: pd.DataFrame, sheet: Sheet) -> pd.DataFrame:
    """Whole-number codes stay numbers, as they are in Python."""
    labels = pd.Series(np.array(column.levels)[indicators.to_numpy().argmax(1)])
    with suppress(ValueError, OverflowError):
        if (labels.astype(int).astype(str) == labels).all():
            labels = labels.astype(int)
    classes = [str(label) for label in sorted(set(labels))]
    if len(classes) < 2:
        raise InputError(f"The target {column.name!r} is always {classes[0]!r}. Add other rows.")
    sheet.say(f"The target holds labels, so this is classification: {listed(classes)}.")
    return pd.DataFrame({column.name: labels.astype("category")})


def _dates(data: Labelled) -> dict[str, Array]:
    """The table's columns of dates: the inputs first, and then those that `features` left out."""
    parts, table = data.inputs.parts, data.sheet.table
    dates = {
        part.name: data.x[part.name].to_numpy() for part in parts if isinstance(part, DateColumn)
    }
    for name in (name for name in table.names if name not in (*data.inputs.columns, *data.y)):
        with suppress(InputError):
            if isinstance((unused := Encoding.infer(table, [name])).parts[0], DateColumn):
                dates[name] = unused.encode(table).values[data.rows, 0]
    return dates


def _is_ordered(times: Array) -> bool:
    steps = np.diff(times[~np.isnan(times)])
    one_way = (steps >= 0).all() or (steps <= 0).all()
    return bool(one_way and np.count_nonzero(steps) + 1 >= _MIN_DATES)


def hold_out(
    x: pd.DataFrame,
    y: pd.DataFrame,
    fraction: float,
    seed: int,
    *,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
) -> Split:
    """Hold out about this share of the rows: the latest by `times`, or else random ones.

    Rows with the same inputs, group or time stay on one side. A random split leaves every label of
    a target to train on.
    """
    order = np.random.default_rng(stream_seed(seed, "test")).permutation(len(x))
    late = -order.argsort() if times is None else pd.Series(times).fillna(-np.inf).to_numpy()
    for units in _ways_to_bind(x, groups, fraction):
        start = pd.Series(late, dtype=float).groupby(units).transform("min")
        if times is None and isinstance(y.dtypes.iloc[0], pd.CategoricalDtype):
            first = start.groupby(y.iloc[:, 0].to_numpy()).idxmin().to_numpy()
            start[np.isin(units, units[first])] = -np.inf
        cuts, sizes = np.unique(start, return_counts=True)
        before = sizes.cumsum() - sizes
        if (allowed := before >= _LEAST_TRAINING_ROWS).any():
            misses = np.abs(len(x) - before - round(fraction * len(x)))
            held = start.to_numpy() >= cuts[allowed][misses[allowed].argmin()]
            order = order if times is None else late.argsort(kind="stable")
            parts = (order[~held[order]], order[held[order]])
            return Split(*((x.iloc[rows], y.iloc[rows]) for rows in parts))
    raise InputError(
        "No rows can be held out: nearly all share one group or date, or have a label of their "
        "own. Add rows, or set split=random."
    )


def settings_of(x: pd.DataFrame) -> Numbers:
    """A number for each row, the same where the inputs are."""
    return numbered(torch.tensor(x.to_numpy(float))).numpy()


def _ways_to_bind(x: pd.DataFrame, groups: ArrayLike | None, fraction: float) -> list[Numbers]:
    """Numbers that are the same for rows which stay together, the strictest first."""
    settings = settings_of(x)
    if groups is None:
        return [settings, np.arange(len(x))]
    own = pd.factorize(np.asarray(groups))[0]
    links = coo_array((np.ones(len(x)), (own, len(x) + settings)), shape=(2 * len(x),) * 2)
    joined = connected_components(links, directed=False)[1][own]
    # Where the batches all run the same settings, those would bind the whole table.
    return [joined, own] if np.bincount(joined).max() <= (1 - fraction) * len(x) else [own]
