"""How arrays and functions are handed to compiled code."""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor


class CompiledPaths(NamedTuple):
    """A `PathFunction` of `vectors.h`, with the address of its context."""

    function: int
    context: int
    owner: object  # keeps the context alive

    @classmethod
    def of(cls, library: ctypes.CDLL, context: ctypes.Structure) -> "CompiledPaths":
        function = ctypes.cast(library.evaluate, ctypes.c_void_p).value or 0
        return cls(function, ctypes.addressof(context), context)


def struct(*members: Any, keep: object = None) -> ctypes.Structure:
    """A C struct: a tensor or None is a pointer, an int a long, and a float a double.

    It keeps its members alive, and also `keep`.
    """
    numbers: dict[type, Any] = {int: ctypes.c_long, float: ctypes.c_double}
    values = [address(own) if isinstance(own, Tensor | None) else own for own in members]
    values = [numbers[type(own)](own) if type(own) in numbers else own for own in values]
    result = _struct_type(*map(type, values))(*values)
    result.owners = members, keep
    return result


@cache
def _struct_type(*kinds: Any) -> type[ctypes.Structure]:
    members = [(f"member_{i}", kind) for i, kind in enumerate(kinds)]
    return type("Struct", (ctypes.Structure,), {"_fields_": members})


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
