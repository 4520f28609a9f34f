"""A state as networks see it."""

from typing import Any, Self

import torch
from torch import Tensor

from proxygp.control.data.spread import Spread
from proxygp.control.worlds.coordinates import model_inputs


class Features:
    """Standardised by the states seen so far. An angle is its sine and its cosine."""

    def __init__(self, angles: Tensor, spread: Spread, device: torch.device) -> None:
        self._indices, self.angles = angles, angles.to(device)
        self.spread, self.scaler = spread, spread.scaler()
        self._mean, self._scale = (part.to(device) for part in self.scaler)
        self.size = len(self._mean)

    @classmethod
    def of(cls, size: int, angles: list[int], device: torch.device) -> Self:
        return cls(torch.tensor(angles).long(), Spread.empty(size + len(angles)), device)

    def __call__(self, states: Tensor) -> Tensor:
        return (encoded(states, self.angles) - self._mean).div_(self._scale).float()

    def including(self, *states: Tensor) -> Self:
        new = encoded(torch.cat(states), self._indices)
        return type(self)(self._indices, self.spread.including(new), self.angles.device)

    def restored(self, spread: list[Any]) -> Self:
        return type(self)(self._indices, Spread(*spread), self.angles.device)


def encoded(states: Tensor, angles: Tensor) -> Tensor:
    """From `[..., rows, state]`."""
    if not len(angles):
        return states
    return model_inputs(states.mT, states.mT[..., :0, :], angles).mT
