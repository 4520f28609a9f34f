"""Turn users' arrays, tensors and data frames into checked float64 tensors."""

from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data
from torch import Tensor

from proxygp.errors import InputError

_LARGEST = 1e100  # sums of squares stay finite


def inputs(estimator: BaseEstimator, x: Any) -> Tensor:
    """`[rows, inputs]`, with the columns that the estimator was fitted on."""
    return _tensor(_validate(estimator, _plain(x), reset=False))


def inputs_and_targets(
    estimator: BaseEstimator, x: Any, y: Any, *, reset: bool
) -> tuple[Tensor, Tensor]:
    """Targets keep their number of dimensions. With `reset`, records the inputs' columns."""
    x, y = _validate(
        estimator, _plain(x), _plain(y), reset=reset, multi_output=True, y_numeric=True
    )
    try:
        tensors = _tensor(x), _tensor(y)
    except ValueError as error:
        raise InputError(f"y must hold numbers: {error}") from None
    for name, values in zip(("inputs", "targets"), tensors, strict=True):
        if not (values.abs() <= _LARGEST).all():
            raise InputError(
                f"The {name} hold NaN, infinity or a value beyond ±{_LARGEST:g}. Remove those "
                "rows, or change the units."
            )
    return tensors


def target_names(y: Any, count: int) -> list[str]:
    if hasattr(y, "columns"):
        return [str(name) for name in y.columns]
    if count == 1:
        return [str(getattr(y, "name", None) or "y")]
    return [f"y{i}" for i in range(count)]


def _validate(estimator: BaseEstimator, *arrays: Any, **options: Any) -> Any:
    try:
        return validate_data(estimator, *arrays, dtype=np.float64, **options)
    except ValueError as error:
        # scikit-learn follows a complaint about NaN with a page of advice on other estimators.
        message = str(error).split(f"\n{type(estimator).__name__} does not accept")[0]
        if "NaN" in message or "infinity" in message:
            message += " Remove those rows, or fill in their values."
        raise InputError(message) from None


def _plain(array: Any) -> Any:
    return array.detach().cpu().double().numpy() if isinstance(array, Tensor) else array


def _tensor(array: Any) -> Tensor:
    return torch.from_numpy(np.array(array, dtype=np.float64, order="C"))
