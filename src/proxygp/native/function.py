"""How compiled code hands a function to other compiled code."""

import ctypes
from typing import NamedTuple

from torch import Tensor


class CompiledPaths(NamedTuple):
    """A `PathFunction` of `vectors.h`, with the address of its context."""

    function: int
    context: int
    owners: object  # keeps alive whatever the context points to


def function_address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def floats(array: Tensor) -> Tensor:
    return array.float().contiguous()


def address(array: Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.data_ptr())
