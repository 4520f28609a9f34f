"""Users' batched functions: finding them by name, and trying them before any episode."""

import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from proxygp.errors import InputError

Function = Callable[..., Tensor]


def imported(key: str, name: str) -> Callable[..., Any]:
    module, _, attribute = str(name).replace(":", ".").rpartition(".")
    if not module:
        raise InputError(f"{key} must have the form module.function, not {name!r}.")
    try:
        function = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise InputError(
            f"{key}={name} could not be imported: {type(error).__name__}: {error}. "
            "The module must be installed, on PYTHONPATH or in the working directory."
        ) from error
    if not callable(function):
        raise InputError(f"{key}={name} is not a function.")
    return function


def target_parameter(function: Function | None) -> inspect.Parameter | None:
    try:
        return inspect.signature(function).parameters.get("target") if function else None
    except ValueError:  # built in
        return None


def try_function(
    key: str, function: Function, arguments: Sequence[Tensor], shape: list[int]
) -> None:
    given = f"torch tensors of shapes {', '.join(str(list(a.shape)) for a in arguments)}"
    advice = "It must accept any leading batch dimensions: index with state[..., i]."
    try:
        result = function(*arguments)
    except Exception as error:
        raise InputError(
            f"{key} failed on {given}: {type(error).__name__}: {error}. {advice}"
        ) from error
    if not isinstance(result, Tensor) or list(result.shape) != shape:
        found = f"shape {list(result.shape)}" if isinstance(result, Tensor) else type(result)
        raise InputError(
            f"{key} must return a tensor of shape {shape} for {given}, and returned {found}. "
            + advice
        )
