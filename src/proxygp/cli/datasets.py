"""Users' tables as a model's inputs and targets. Every decision about a file is printed."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proxygp import checks
from proxygp.cli.job import Job
from proxygp.cli.schemas.tables import FitConfig, PredictConfig
from proxygp.errors import InputError, about
from proxygp.estimators.base import Array, Estimator
from proxygp.estimators.splits import Split, hold_out, settings_of
from proxygp.tables import Encoding, ReadOptions, Table, read_table
from proxygp.tables.cells import MISSING
from proxygp.tables.columns import CategoryColumn, DateColumn, NumberColumn, level_of
from proxygp.tables.markers import marker_notes
from proxygp.tables.messages import counted, listed

MIN_ROWS = 5
SPLITS = ("auto", "random", "time", "groups")
_MIN_DATES = 3  # for a table to count as ordered by them


@dataclass
class Labelled:
    """The usable rows of a training table. `rows` holds their positions in it."""

    x: pd.DataFrame
    y: pd.DataFrame  # numbers, or one categorical column
    inputs: Encoding
    table: Table
    rows: NDArray[np.intp]
    groups: NDArray[np.intp] | None

    @property
    def incomplete_rows(self) -> int:
        return len(self.table) - len(self.rows)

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
    config: FitConfig, job: Job, *, gaps: bool = False, labels: bool = False
) -> Labelled:
    """With `gaps`, a row needs only some of its inputs. With `labels`, the target may hold them."""
    checks.positive("test_fraction", config.test_fraction, below=1)
    table = _read(config.data, config.read, job)
    targets = Encoding.infer_targets(table, _columns(table, "target", config.target), config.read)
    if isinstance(first := targets.parts[0], CategoryColumn) and not labels:
        raise InputError(
            f"The target {first.name!r} holds labels ({listed(first.levels)}), and this command "
            "needs numbers."
        )
    group = _group_column(table, getattr(config, "groups", None))
    features = [name for name in table.names if name not in (*targets.columns, group)]
    if config.features is not None:
        features = _columns(table, "features", config.features)
    if both := [name for name in features if name in targets.columns]:
        raise InputError(f"{both[0]!r} is in both target and features. Take it out of one.")
    inputs = Encoding.infer(table, features, config.read)
    _say(inputs.notes)
    x, y = (_encode(encoding, table, config.read) for encoding in (inputs, targets))
    _say(marker_notes(table, _numbers(inputs, x) | _numbers(targets, y)))
    rows = np.flatnonzero(_usable(x, gaps) & _usable(y, gaps=False))
    if left_out := len(table) - len(rows):
        _say([f"Rows left out for missing values: {left_out:,} of {len(table):,}."])
    if len(rows) < MIN_ROWS:
        raise InputError(
            f"{table.source} has {len(rows)} usable rows, and at least {MIN_ROWS} are needed. Add "
            "rows, or leave out columns with gaps by features=[...]."
        )
    if gappy := int(x.iloc[rows].isna().any(axis=1).sum()):
        _say([f"Kept {counted(gappy, 'row')} with gaps, which take the values of similar rows."])
    x, y = (frame.iloc[rows].reset_index(drop=True) for frame in (x, y))
    y = _labels(first, y) if isinstance(first, CategoryColumn) else y
    groups = None if group is None else _group_numbers(table, group)[rows]
    return Labelled(x, y, inputs, table, rows, groups)


def split_rows(config: FitConfig, data: Labelled) -> tuple[str, Split]:
    """The kind of split, with `auto` settled, and its rows."""
    checks.one_of("split", kind := config.split, SPLITS)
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
    elif dates and config.split == "auto":
        how += ", since the dates are not in order. To score a forecast, set split=time"
    groups = None if kind == "random" else data.groups
    split = hold_out(data.x, data.y, config.test_fraction, config.seed, groups=groups, times=times)
    print(f"split={kind}: {how}.")
    seen, new = (set(settings_of(data.x)[x.index]) for x, _ in split)
    if len(seen | new) < len(data.x):
        outcome = "Some are on both sides" if seen & new else "The score is that of new settings"
        print(f"The rows repeat {counted(len(seen | new), 'setting')} of the inputs. {outcome}.")
    return kind, split


def read_candidates(
    model: Estimator, config: PredictConfig, job: Job, *, gaps: bool = False
) -> Candidates:
    if model.columns_ is not None:
        inputs = Encoding.from_dict(model.columns_)
    else:  # fitted on numbers in Python: by a data frame's names, or else by position
        inputs = Encoding.numeric(getattr(model, "feature_names_in_", range(model.n_features_in_)))
    table = _read(config.data, config.read, job)
    x = _encode(inputs, table, config.read)
    _say(marker_notes(table, _numbers(inputs, x)))
    x = x[_usable(x, gaps)]
    if x.empty:
        raise InputError(f"No row of {table.source} has usable values for the model's inputs.")
    if gappy := int(x.isna().any(axis=1).sum()):
        _say([f"Predictions are less certain for the {counted(gappy, 'row')} with gaps."])
    named = model.columns_ is not None or hasattr(model, "feature_names_in_")
    return Candidates(table, x if named else x.to_numpy(), x.index.to_numpy())


def _usable(values: pd.DataFrame, gaps: bool) -> NDArray[np.bool_]:
    present = values.notna().to_numpy()
    return np.asarray(present.any(1) if gaps else present.all(1))


def _numbers(encoding: Encoding, values: pd.DataFrame) -> dict[str, Array]:
    names = [part.name for part in encoding.parts if isinstance(part, NumberColumn)]
    return {name: values[name].to_numpy() for name in names}


def _labels(column: CategoryColumn, indicators: pd.DataFrame) -> pd.DataFrame:
    """Whole-number codes stay numbers, as they are in Python."""
    labels = pd.Series(np.array(column.levels)[indicators.to_numpy().argmax(1)])
    with suppress(ValueError, OverflowError):
        if (labels.astype(int).astype(str) == labels).all():
            labels = labels.astype(int)
    classes = [str(label) for label in sorted(set(labels))]
    if len(classes) < 2:
        raise InputError(f"The target {column.name!r} is always {classes[0]!r}. Add other rows.")
    _say([f"The target holds {len(classes)} labels, so this is classification: {listed(classes)}."])
    return pd.DataFrame({column.name: labels.astype("category")})


def _group_column(table: Table, given: Any) -> str | None:
    if isinstance(given, list):
        raise InputError("groups takes one column: groups=COLUMN.")
    return None if given is None else _columns(table, "groups", given)[0]


def _group_numbers(table: Table, name: str) -> NDArray[np.intp]:
    """A row without a label stands alone."""
    cells = enumerate(table.cells[name])
    labels = pd.Series([row if cell in MISSING else level_of(cell) for row, cell in cells])
    return np.asarray(pd.factorize(labels)[0])


def _dates(data: Labelled) -> dict[str, Array]:
    """The table's columns of dates: the inputs first, and then those that `features` left out."""
    parts, table = data.inputs.parts, data.table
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


def _read(name: str, options: ReadOptions, job: Job) -> Table:
    table = read_table(job.path(name), options)
    _say(table.notes)
    return table


def _encode(encoding: Encoding, table: Table, options: ReadOptions) -> pd.DataFrame:
    encoded = encoding.encode(table, options)
    _say(encoded.notes)
    return pd.DataFrame(encoded.values, columns=encoding.names)


def _columns(table: Table, key: str, given: Any) -> list[str]:
    with about(key):
        return [table.find(one) for one in (given if isinstance(given, list) else [given])]


def _say(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {note}")
