"""Calls into `rollout.cpp`."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from proxygp.native.compiler import load_library
from proxygp.native.function import address, floats
from proxygp.posteriors import Paths
from proxygp.runtime import native_threads

_SOURCE = Path(__file__).with_name("rollout.cpp")


class _Rollout(ctypes.Structure):
    _fields_ = (
        *((f"pointer_{i}", ctypes.c_void_p) for i in range(10)),
        *((f"size_{i}", ctypes.c_int) for i in range(7)),
    )


def compiled_rollout(
    paths: Paths, scaling: Sequence[Tensor], angles: Sequence[int]
) -> Callable[[Tensor, Tensor], Tensor] | None:
    """`scaling` is the mean and scale of the inputs, then those of the state's change."""
    if (compiled := paths.compiled()) is None or (library := load_library(_SOURCE)) is None:
        return None
    indices = torch.tensor(angles, dtype=torch.int32)

    def rollout(start: Tensor, actions: Tensor) -> Tensor:
        horizon, controls, trajectories = actions.shape
        states = torch.empty(horizon + 1, len(start), trajectories, dtype=torch.float32)
        states[0] = start[:, None]
        arrays = [*map(floats, (*scaling, start, actions)), indices, states]
        sizes = len(start), controls, len(angles), horizon, trajectories, paths.count
        job = _Rollout(
            compiled.function, compiled.context, *map(address, arrays), *sizes, native_threads()
        )
        library.rollout(ctypes.byref(job))
        return states

    return rollout
