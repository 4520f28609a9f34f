"""Users' tables as a model's inputs and targets. Every decision about a file is printed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proxygp import checks
from proxygp.cli.job import Job
from proxygp.cli.schemas.tables import FitConfig, PredictConfig
from proxygp.errors import InputError, about
from proxygp.estimators.regressor import Regressor
from proxygp.tables import Encoded, Encoding, ReadOptions, Table, read_table

MIN_ROWS = 5
_EXTREME = 100  # times the distance from the median within which 90% of a column lies


@dataclass
class Labelled:
    """The complete rows of a training table."""

    x: pd.DataFrame
    y: pd.DataFrame
    inputs: Encoding
    incomplete_rows: int


@dataclass
class Candidates:
    """A table to predict. `x` holds the rows whose positions are in `rows`."""

    table: Table
    x: Any
    rows: NDArray[np.intp]


def read_labelled(config: FitConfig, job: Job) -> Labelled:
    checks.positive("test_fraction", config.test_fraction, below=1)
    table = _read(config.data, config.read, job)
    targets = Encoding.infer_targets(table, _columns(table, "target", config.target), config.read)
    features = [name for name in table.names if name not in targets.columns]
    if config.features is not None:
        features = _columns(table, "features", config.features)
    if both := [name for name in features if name in targets.columns]:
        raise InputError(f"{both[0]!r} is in both target and features. Take it out of one.")
    inputs = Encoding.infer(table, features, config.read)
    _say(inputs.notes)
    x, y = (_encode(encoding, table, config.read) for encoding in (inputs, targets))
    complete = x.complete & y.complete
    used, incomplete = int(complete.sum()), int((~complete).sum())
    if incomplete:
        _say([f"Rows left out for missing values: {incomplete:,} of {len(table):,}."])
    if used < MIN_ROWS:
        raise InputError(
            f"{table.source} has {used} complete rows, and at least {MIN_ROWS} are needed. Add "
            "rows, or leave out columns with gaps by features=[...]."
        )
    data = Labelled(
        pd.DataFrame(x.values[complete], columns=inputs.names),
        pd.DataFrame(y.values[complete], columns=targets.names),
        inputs,
        incomplete,
    )
    lines = np.array(table.lines)[complete]
    for frame in (data.x, data.y):
        _say(
            f"Column {name!r} is {frame[name][row]:g} on {table.unit} {lines[row]}, far from its "
            "other values, which will swamp the fit. If that marks a gap, leave the cell empty."
            for name, row in _extreme_values(frame)
        )
    return data


def read_candidates(model: Regressor, config: PredictConfig, job: Job) -> Candidates:
    named = hasattr(model, "feature_names_in_")
    if model.columns_ is not None:
        inputs = Encoding.from_dict(model.columns_)
    else:  # fitted in Python: by a data frame's names, or else by position
        positions = [str(i) for i in range(model.n_features_in_)]
        inputs = Encoding.numeric(model.prior_["inputs"] if named else positions)
    table = _read(config.data, config.read, job)
    encoded = _encode(inputs, table, config.read)
    if not encoded.complete.any():
        raise InputError(f"No row of {table.source} has a usable value for all the model's inputs.")
    x = encoded.values[encoded.complete]
    frame = pd.DataFrame(x, columns=inputs.names) if named else x
    return Candidates(table, frame, np.flatnonzero(encoded.complete))


def _extreme_values(frame: pd.DataFrame) -> list[tuple[str, int]]:
    """Columns with a value such as −9999, and its first row."""
    distances = (frame - frame.median()).abs()
    spread = distances.quantile(0.9, interpolation="lower")
    extreme = (spread > 0) & (distances.max() > _EXTREME * spread)
    return [(name, int(distances[name].argmax())) for name in frame.columns[extreme]]


def _read(name: str, options: ReadOptions, job: Job) -> Table:
    table = read_table(job.path(name), options)
    _say(table.notes)
    return table


def _encode(encoding: Encoding, table: Table, options: ReadOptions) -> Encoded:
    encoded = encoding.encode(table, options)
    _say(encoded.notes)
    return encoded


def _columns(table: Table, key: str, given: Any) -> list[str]:
    with about(key):
        return [table.find(one) for one in (given if isinstance(given, list) else [given])]


def _say(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {note}")
