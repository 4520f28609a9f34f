"""A state as networks see it."""

from typing import Any, Self

import torch
from torch import Tensor

from proxygp.control.data.spread import Spread
from proxygp.control.worlds.coordinates import model_inputs


class Features:
    """Standardised by the states seen so far. An angle is its sine and its cosine."""

    def __init__(self, angles: Tensor, spread: Spread) -> None:
        """`angles` are indices, on the networks' device."""
        self.angles, self.spread, self.scaler = angles, spread, spread.scaler()
        self._mean, self._scale = (part.to(angles.device) for part in self.scaler)
        self.size = len(self._mean)

    @classmethod
    def of(cls, size: int, angles: list[int], device: torch.device) -> Self:
        return cls(torch.tensor(angles).long().to(device), Spread.empty(size + len(angles)))

    def __call__(self, states: Tensor) -> Tensor:
        return (self._encoded(states) - self._mean).div_(self._scale).float()

    def including(self, *states: Tensor) -> Self:
        encoded = self._encoded(torch.cat(states).to(self.angles.device))
        return type(self)(self.angles, self.spread.including(encoded.cpu()))

    def restored(self, spread: list[Any]) -> Self:
        return type(self)(self.angles, Spread(*spread))

    def _encoded(self, states: Tensor) -> Tensor:
        return encoded(states, self.angles)


def encoded(states: Tensor, angles: Tensor) -> Tensor:
    """From `[..., rows, state]`."""
    if not len(angles):
        return states
    return model_inputs(states.mT, states.mT[..., :0, :], angles).mT
