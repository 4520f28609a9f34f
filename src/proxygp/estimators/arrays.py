"""Turn users' arrays, tensors and data frames into checked float64 tensors."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import _safe_indexing, check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import validate_data
from torch import Tensor

from proxygp.errors import InputError
from proxygp.priors.modules import TABLE, Form
from proxygp.tables import Encoding
from proxygp.tables.frames import table_of_frame

_LARGEST = 1e100  # sums of squares stay finite


def first_inputs(estimator: BaseEstimator, x: Any) -> tuple[Tensor, Encoding | None]:
    """`[rows, inputs]` with NaN at gaps, and how they were made unless `x` is plain numbers.

    Records the columns in the estimator.
    """
    frame = _frame(x)
    if frame is None or all(map(_is_number, frame.dtypes)):
        return _numbers(estimator, x, reset=True), None
    table = table_of_frame(frame)
    validate_data(estimator, frame, skip_check_array=True)
    try:
        encoding = Encoding.infer(table, table.names)
        return _tensor(encoding.encode(table).values), encoding
    except InputError as error:
        raise InputError(
            f"{error} In Python, drop the column, or give it a type with pd.to_numeric, "
            "pd.to_datetime or astype('category')."
        ) from None


def later_inputs(estimator: BaseEstimator, x: Any, encoding: Encoding | None) -> Tensor:
    """The same for a fitted estimator. It also takes the numbers that its encoding makes."""
    if encoding is None:
        return _numbers(estimator, x, reset=False)
    frame = _frame(x)
    if frame is None:
        with _explained():
            values = check_array(_plain(x), dtype=None, ensure_all_finite=False)
        frame = pd.DataFrame(values).infer_objects()
    table = table_of_frame(frame)
    numbers = all(map(_is_number, frame.dtypes))
    if numbers and not table.has_header and len(table.names) == len(encoding.names):
        table = table_of_frame(frame.set_axis(encoding.names, axis=1))
    if encoding.made(table):
        return _tensor(frame.to_numpy(float, na_value=np.nan))
    encoded = encoding.encode(table)
    for note in encoded.unseen:
        warnings.warn(note, stacklevel=2)
    return _tensor(encoded.values)


def form_of(x: Any) -> Form:
    """The shape in which a user's module is given the rows of `x`."""
    with _explained():
        shape = tuple(np.shape(x if hasattr(x, "shape") else np.asarray(x)))
    return TABLE if len(shape) == 2 else Form(shape[1:])


def flattened(x: Any, form: Form) -> Any:
    """Images, sequences or integers, as a table. No gap in them can be filled."""
    with _explained():
        values = np.asarray(_plain(x), dtype=float)
    if form.shape is not None and values.shape[1:] != form.shape:
        raise InputError(f"X's rows have the shape {values.shape[1:]}, and must be {form.shape}.")
    if np.isnan(values).any() or (form.integer and (values != values.round()).any()):
        wanted = "whole numbers" if form.integer else "no NaN"
        raise InputError(f"X must hold {wanted}, since the module takes it as it is.")
    return x if form.shape is None else values.reshape(len(values), -1)


def targets(estimator: BaseEstimator, y: Any, x: Tensor) -> Any:
    """A classifier's labels as a flat array. Otherwise a tensor, of one or two dimensions."""
    if y is None:
        name = type(estimator).__name__
        raise InputError(f"{name} requires y to be passed, but the target y is None.")
    with _explained():
        if is_classifier(estimator):
            labels = column_or_1d(y.cpu().numpy() if isinstance(y, Tensor) else y, warn=True)
            if pd.isna(labels).any():
                raise ValueError("Input y contains NaN.")
            values = check_array(labels, ensure_2d=False, dtype=None, input_name="y")
        else:
            values = check_array(_plain(y), ensure_2d=False, dtype=np.float64, input_name="y")
            values = _tensor(values, "targets")
        check_consistent_length(x, values)
    return values


def target_names(y: Any, count: int) -> list[str]:
    if hasattr(y, "columns"):
        return [str(name) for name in y.columns]
    if count == 1:
        return [str(getattr(y, "name", None) or "y")]
    return [f"y{i}" for i in range(count)]


def weights(sample_weight: Any, rows: int) -> Tensor:
    with _explained():
        given = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
        values = check_array(
            _plain(given), ensure_2d=False, dtype=np.float64, input_name="sample_weight"
        )
    if values.shape != (rows,):
        raise InputError(f"sample_weight has shape {values.shape}, and X has {rows} rows.")
    if (values < 0).any():
        raise InputError("Negative values in sample_weight. Give 0 to leave a row out.")
    if not values.any():
        raise InputError("Every sample_weight is zero. At least one weight must be positive.")
    return _tensor(values, "weights")


def group_numbers(groups: Any, rows: int, known: list[str]) -> tuple[Tensor, list[str]]:
    """Each row's place in the list of labels, which grows. A row without a label stands alone."""
    labels = np.asarray(_plain(groups), dtype=object)
    if labels.shape != (rows,):
        raise InputError(f"groups has shape {labels.shape}. Give a label for each of {rows} rows.")
    # A batch number comes as 3.0 once its column has a gap.
    names = [
        f"\0{len(known) + row}" if pd.isna(label) else str(label).removesuffix(".0")
        for row, label in enumerate(labels)
    ]
    places = {name: place for place, name in enumerate(dict.fromkeys(known + names))}
    return torch.tensor([places[name] for name in names], device="cpu"), list(places)


def take(array: Any, rows: Tensor) -> Any:
    """These rows of anything that holds rows, keeping its type and names if it is pandas'."""
    if isinstance(array, Tensor):
        return array[rows]
    return _safe_indexing(array if hasattr(array, "iloc") else np.asarray(array), rows.numpy())


def _frame(x: Any) -> pd.DataFrame | None:
    if isinstance(x, np.ndarray) and x.dtype.kind in "Mm" and x.ndim == 2:
        return pd.DataFrame(x)
    x = x.to_pandas() if hasattr(x, "to_pandas") else x  # Polars and Arrow
    return x if isinstance(x, pd.DataFrame) else None


def _is_number(dtype: Any) -> bool:
    return pd.api.types.is_numeric_dtype(dtype) and not pd.api.types.is_bool_dtype(dtype)


def _numbers(estimator: BaseEstimator, x: Any, *, reset: bool) -> Tensor:
    with _explained():
        values = validate_data(
            estimator, _plain(x), reset=reset, dtype=np.float64, ensure_all_finite="allow-nan"
        )
    return _tensor(values)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        message = str(error)
        if " does not accept missing values" in message:  # a page of advice on other estimators
            message = message.partition("\n")[0]
        if "NaN" in message or "infinity" in message:
            message += " Remove those rows, or fill in their values."
        raise InputError(message) from None


def _plain(array: Any) -> Any:
    return array.detach().cpu().double().numpy() if isinstance(array, Tensor) else array


def _tensor(array: Any, name: str = "inputs") -> Tensor:
    values = torch.from_numpy(np.array(array, dtype=np.float64, order="C"))
    if (values.abs() > _LARGEST).any():
        fix = "Remove those rows, or change the units."
        raise InputError(f"The {name} hold a value beyond ±{_LARGEST:g}. {fix}")
    return values
