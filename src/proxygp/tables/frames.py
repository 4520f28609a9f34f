"""Data frames and Parquet files as tables. Their columns have types, so nothing is detected."""

import io
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from proxygp.errors import InputError
from proxygp.tables.limits import check_size
from proxygp.tables.messages import listed, quoted
from proxygp.tables.options import ReadOptions
from proxygp.tables.table import Labels, Table, Typed

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


def table_of_frame(frame: Any, source: str = "X", options: ReadOptions | None = None) -> Table:
    """A frame whose columns are labelled by integers counts as having no header."""
    named = not all(isinstance(name, int | np.integer) for name in frame.columns)
    names = [str(name if named else i) for i, name in enumerate(frame.columns)]
    if len(set(names)) < len(names):
        repeated = list({name: None for name in names if names.count(name) > 1})
        raise InputError(f"The columns repeat {listed(repeated)}. Give each its own name.")
    if frame.empty:
        raise InputError(f"There is no data: the shape is {frame.shape}.")
    cells = {name: _cells(frame.iloc[:, i]) for i, name in enumerate(names)}
    lines = list(range(1, len(frame) + 1))
    return Table(source, cells, lines, [], named, "row", None, options or ReadOptions())


def read_parquet(data: bytes, source: str, options: ReadOptions) -> Table:
    from pyarrow import ArrowException, parquet  # slow to import

    try:
        file = parquet.ParquetFile(io.BytesIO(data))
        rows, columns = file.metadata.num_rows, file.metadata.num_columns
        check_size(rows, columns, rows * columns)
        frame = file.read().to_pandas()
    except (ArrowException, OSError) as error:
        raise InputError(
            f"This is not a readable Parquet file ({quoted(str(error))}). Save it again."
        ) from error
    # pandas keeps a time series' dates in its index, which other programs show as a column.
    if any(frame.index.names) or frame.index.dtype.kind == "M":
        frame = frame.reset_index(allow_duplicates=True)
    return table_of_frame(frame, source, options)


def _cells(column: Any) -> Sequence[str]:
    import pandas as pd  # late, since every command's schema imports this package

    kind = pd.api.types.infer_dtype(column)
    if kind in _NUMBERS:
        exact = isinstance(column.dtype, np.dtype) and column.dtype != object
        return Typed(column.to_numpy() if exact else column.to_numpy(float, na_value=np.nan))
    if kind in ("timedelta", "timedelta64"):
        return Typed((pd.to_timedelta(column) / timedelta(hours=1)).to_numpy(float))
    if kind in ("date", "datetime", "datetime64", "period"):
        column = pd.PeriodIndex(column).to_timestamp().to_series() if kind == "period" else column
        universal = pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("M8[us]")
        if column.dtype == object:  # each may have its own offset
            column = column.map(lambda moment: pd.Timestamp(moment).tz_localize(None))
        return Typed(universal, pd.to_datetime(column).dt.tz_localize(None).to_numpy("M8[us]"))
    gaps = column.isna()
    texts = ["" if gap else str(value).strip() for value, gap in zip(column, gaps, strict=True)]
    if kind == "categorical":
        return Labels(texts, "category", [str(name).strip() for name in column.dtype.categories])
    return Labels(texts, "flag" if kind == "boolean" else None, [])
