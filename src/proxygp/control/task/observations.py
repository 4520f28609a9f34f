"""Observations as flat float64 states, in the order of Gymnasium's `flatten`.

A space is kept as plain data, so that an agent's file can hold it.
"""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from proxygp.control.task.names import in_order
from proxygp.errors import InputError

MAX_STATE_SIZE = 1000

Layout = dict[str, Any]


class Observations:
    names: list[str] | None = None  # of a plant's outputs

    def __init__(self, layout: Layout) -> None:
        self.layout, self.size = layout, _size(layout)
        if not 0 < self.size <= MAX_STATE_SIZE:
            raise InputError(
                f"The environment's observations flatten to {self.size:,} numbers, and a state "
                f"needs 1 to {MAX_STATE_SIZE:,}. Observe the system's state, not an image of it."
            )

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> "Observations":
        return cls(_layout(space))

    def states(self, observation: Any, missing: bool = False) -> Tensor:
        """`[size]` for one observation, and `[batch, size]` for a vector environment's."""
        if self.names and self.layout == {"shape": [self.size]}:
            observation = in_order("observation", observation, self.names)
            observation = [observation] if np.isscalar(observation) else observation
        parts = _flattened(self.layout, observation, "observation")
        if len({part.shape[:-1] for part in parts}) > 1:
            raise InputError("The parts of the observation come in batches of unequal sizes.")
        states = torch.from_numpy(np.concatenate(parts, -1))
        if states.isfinite().all():
            return states
        if not missing:
            raise InputError(
                f"The observation is NaN or infinite: {observation}. max_missing lets the model "
                "bridge dropped readings."
            )
        return states.where(states.isfinite(), torch.nan)

    def state(self, observation: Any, missing: bool = False) -> Tensor:
        state = self.states(observation, missing)
        if state.dim() > 1:
            raise InputError(
                f"The observation has the shape of a batch of {len(state)}. Give one at a time."
            )
        return state

    def shaped(self, state: Tensor) -> Any:
        """The observation that `state` was flattened from."""
        return _shaped(self.layout, state.numpy().copy())


def _layout(space: spaces.Space[Any]) -> Layout:
    if isinstance(space, spaces.Dict):
        return {"parts": [[key, _layout(part)] for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"parts": [[i, _layout(part)] for i, part in enumerate(space.spaces)]}
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return {"shape": [int(n) for n in space.shape]}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return {
            "shape": list(np.shape(counts)),
            "counts": np.ravel(counts).tolist(),
            "starts": np.ravel(space.start).tolist(),
        }
    raise InputError(
        f"The environment observes {space}, which is no vector of numbers. Use Box, Discrete, "
        "MultiDiscrete or MultiBinary spaces, alone or within Dict and Tuple."
    )


def _size(layout: Layout) -> int:
    if "parts" in layout:
        return sum(_size(part) for _, part in layout["parts"])
    return sum(layout["counts"]) if "counts" in layout else math.prod(layout["shape"])


def _shaped(layout: Layout, flat: NDArray[np.float64]) -> Any:
    if "parts" in layout:
        ends = np.cumsum([_size(part) for _, part in layout["parts"]])
        pairs = zip(layout["parts"], np.split(flat, ends), strict=False)
        parts = {key: _shaped(part, own) for (key, part), own in pairs}
        return tuple(parts.values()) if 0 in parts else parts
    if "counts" in layout:
        hot = np.split(flat, np.cumsum(layout["counts"])[:-1])
        flat = np.add([own.argmax() for own in hot], layout["starts"])
    return flat.reshape(layout["shape"])[()]


def _flattened(layout: Layout, value: Any, name: str) -> list[NDArray[np.float64]]:
    if "parts" in layout:
        try:
            parts = [(part, value[key], f"{name}[{key!r}]") for key, part in layout["parts"]]
        except (LookupError, TypeError):
            keys = [key for key, _ in layout["parts"]]
            raise InputError(f"The {name} must have the entries {keys}.") from None
        return [array for part in parts for array in _flattened(*part)]
    shape = tuple(layout["shape"])
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"The {name} must be numbers of shape {shape}, not {value!r}.") from None
    if shape not in (array.shape, array.shape[1:]):
        raise InputError(f"The {name} has shape {array.shape}, and its space has shape {shape}.")
    array = array.reshape(*array.shape[: array.ndim - len(shape)], math.prod(shape))
    if "counts" not in layout:
        return [array]
    hot = [
        array[..., i, None] == start + np.arange(count)
        for i, (start, count) in enumerate(zip(layout["starts"], layout["counts"], strict=True))
    ]
    if not all(part.any(-1).all() for part in hot):
        raise InputError(f"The {name} is {value}, which is outside its space.")
    return [part.astype(np.float64) for part in hot]
