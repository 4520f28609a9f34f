"""How arrays and functions are handed to compiled code."""

import ctypes
from typing import Any, NamedTuple

import torch
from torch import Tensor


class CompiledPaths(NamedTuple):
    """A `PathFunction` of `vectors.h`, with the address of its context."""

    function: int
    context: int
    owners: object  # keeps alive whatever the context points to


def function_address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def fields(names: str, kind: Any = ctypes.c_int) -> list[tuple[str, Any]]:
    """Members of a `ctypes.Structure` that have one type."""
    return [(name, kind) for name in names.split()]


def floats(array: Tensor) -> Tensor:
    return array.float().contiguous()


def padded(array: Tensor, block: int) -> Tensor:
    """A float32 copy, aligned for vectors, whose rows are filled with zeros to whole blocks."""
    *batch, length = array.shape
    result = array.new_zeros(*batch, length + -length % block, dtype=torch.float32)
    result[..., :length] = array
    return result


def address(array: Tensor | None) -> ctypes.c_void_p:
    return ctypes.c_void_p(None if array is None else array.data_ptr())
