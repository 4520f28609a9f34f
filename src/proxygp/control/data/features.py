"""A state as networks see it."""

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.control.data.spread import Spread
from proxygp.control.worlds.coordinates import model_inputs
from proxygp.model.scaling import Scaler


class Features:
    """Standardised by the states seen so far. An angle is its sine and its cosine."""

    def __init__(
        self, angles: Tensor, spread: Spread, device: torch.device, reads: Tensor | None = None
    ) -> None:
        """With `reads`, it gives only the features at those places."""
        self._indices, self.angles, self.spread = angles, angles.to(device), spread
        self.reads = torch.arange(len(spread.mean)) if reads is None else reads
        self.scaler, self.size = Scaler(*(p[self.reads] for p in spread.scaler())), len(self.reads)
        self._mean, self._scale, self._reads = (p.to(device) for p in (*self.scaler, self.reads))

    @classmethod
    def of(cls, size: int, angles: list[int], device: torch.device) -> Self:
        return cls(torch.tensor(angles).long(), Spread.empty(size + len(angles)), device)

    def __call__(self, states: Tensor) -> Tensor:
        x = encoded(states, self.angles)
        if self.size < x.shape[-1]:
            x = x.index_select(-1, self._reads)
        return (x - self._mean).div_(self._scale).float()

    def including(self, *states: Tensor) -> Self:
        new = encoded(torch.cat(states), self._indices)
        return self.restored(self.spread.including(new), self.reads)

    def showing(self, shown: Tensor | None) -> Self:
        """Without the first entries that are not `shown`."""
        if shown is None:
            return self.restored(self.spread)
        kept = functional.pad(shown.cpu(), (0, len(self.spread.mean) - len(shown)), value=True)
        return self.restored(self.spread, kept.nonzero()[:, 0])

    def restored(self, spread: Iterable[Any], reads: Tensor | None = None) -> Self:
        return type(self)(self._indices, Spread(*spread), self.angles.device, reads)


def encoded(states: Tensor, angles: Tensor) -> Tensor:
    """From `[..., rows, state]`."""
    if not len(angles):
        return states
    return model_inputs(states.mT, states.mT[..., :0, :], angles).mT
