"""Users' tables as a model's inputs and targets."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proxygp import checks
from proxygp.errors import InputError
from proxygp.estimators.base import Array, Estimator
from proxygp.estimators.splits import Split, hold_out, settings_of
from proxygp.tables import Encoding, Table
from proxygp.tables.columns import CategoryColumn, DateColumn
from proxygp.tables.messages import counted, listed
from proxygp.tables.sheet import Sheet

MIN_ROWS = 5
SPLITS = ("auto", "random", "time", "groups")
_MIN_DATES = 3  # for a table to count as ordered by them


@dataclass
class Labelled:
    """The usable rows of a training table. `rows` holds their positions in it."""

    x: pd.DataFrame
    y: pd.DataFrame  # numbers, or one categorical column
    inputs: Encoding
    sheet: Sheet
    rows: NDArray[np.intp]
    groups: NDArray[np.intp] | None

    @property
    def incomplete_rows(self) -> int:
        return len(self.sheet.table) - len(self.rows)

    @property
    def has_labels(self) -> bool:
        return isinstance(self.y.dtypes.iloc[0], pd.CategoricalDtype)


@dataclass
class Candidates:
    """A table to predict. `x` holds the rows whose positions are in `rows`."""

    table: Table
    x: Any
    rows: NDArray[np.intp]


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
    numbers = _group_numbers(sheet.labels(group[0]))[rows] if group else None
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
        data.sheet.say(
            f"The rows repeat {counted(len(seen | new), 'setting')} of the inputs. {outcome}."
        )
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
    sheet.say(
        f"The target holds {len(classes)} labels, so this is classification: {listed(classes)}."
    )
    return pd.DataFrame({column.name: labels.astype("category")})


def _group_numbers(labels: pd.Series) -> NDArray[np.intp]:
    """A row without a label stands alone."""
    return np.asarray(pd.factorize(labels.where(labels.notna(), labels.index))[0])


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
