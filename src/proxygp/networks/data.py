"""The inputs and targets of a user's network, checked and otherwise left as they are."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from proxygp.errors import InputError

_FAR = 10
_NAMED_COLUMNS = 5


def as_tensor(array: Any, name: str) -> Tensor:
    try:
        if not isinstance(array, Tensor):
            plain = np.asarray(array)
            plain = plain.astype(float) if plain.dtype == object else plain
            array = torch.from_numpy(np.require(plain, requirements=["C", "W"]))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers, with a row for each case.") from None
    if array.dim() == 0 or not array.numel() or array.is_complex():
        raise InputError(f"{name} must be an array of real numbers, with a row for each case.")
    if not array.isfinite().all():
        raise InputError(f"{name} contains NaN or infinity. Remove those rows, or fill them in.")
    return array.detach()


def read(X: Any, y: Any) -> tuple[Tensor, Tensor]:
    """A flat `X` of floats is one column."""
    x, y = as_tensor(X, "X"), as_tensor(y, "y")
    if len(x) != len(y) or len(x) < 2:
        raise InputError(f"X has {len(x)} rows and y has {len(y)}. Give both the same 2 or more.")
    return x[:, None] if x.dim() == 1 and x.is_floating_point() else x, y.reshape(len(y), -1)


def check_targets(y: Tensor, outputs: int, logits: bool) -> None:
    if not logits and y.shape[1] != outputs:
        raise InputError(
            f"y has {y.shape[1]} column(s), and the network has {outputs} output(s). Make them "
            'agree or, if the outputs are logits, pass likelihood="categorical".'
        )
    classes, y = max(2, outputs), y.double()
    if logits and (y.shape[1] != 1 or ((y != y.round()) | (y < 0) | (y >= classes)).any()):
        raise InputError(
            f"y must hold each row's class as one whole number from 0 to {classes - 1}, since "
            f"the network has {outputs} logit(s)."
        )


def column_names(X: Any, count: int) -> list[str]:
    return [str(name) for name in getattr(X, "columns", [f"X[:, {i}]" for i in range(count)])]


def warn_of_scales(x: Tensor, names: list[str]) -> None:
    """For `[rows, columns]`."""
    mean, std, span = x.mean(0), x.std(0), x.amax(0) - x.amin(0)
    narrow = (span > 0) & ((span < 1 / _FAR) | (mean.abs() > _FAR * std))
    far = (narrow | (mean.hypot(std) > _FAR)).nonzero()[:, 0].tolist()
    if far:
        shown = [f"{names[i]} ({mean[i]:.3g} ± {std[i]:.3g})" for i in far[:_NAMED_COLUMNS]]
        more = f" and {len(far) - len(shown)} more" * (len(far) > len(shown))
        warnings.warn(
            f"Far from standardised: {', '.join(shown)}{more}. The prior is for X as given, and "
            "networks learn better from a mean near 0 and a standard deviation near 1.",
            stacklevel=4,
        )


def flat(x: Tensor) -> Tensor:
    return x.reshape(len(x), math.prod(x.shape[1:])).double()
