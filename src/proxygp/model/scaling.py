"""Standardisation of columns."""

from typing import NamedTuple

import torch
from torch import Tensor


class Scaler(NamedTuple):
    mean: Tensor
    scale: Tensor

    @classmethod
    def fit(cls, data: Tensor, standardize: bool, *, targets: bool = False) -> "Scaler":
        if not standardize:
            return cls(torch.zeros_like(data[0]), torch.ones_like(data[0]))
        mean, spread = data.mean(0), data.std(0, correction=0)
        # A constant column's spread is rounding error. Dividing an input by it would blow up
        # any later change, while a constant target should be predicted closely.
        constant = spread <= 1e-13 * mean.abs()
        return cls(
            mean, spread.where(~constant, mean.abs().clamp_min(1) * (1e-3 if targets else 1))
        )

    def apply(self, data: Tensor) -> Tensor:
        return (data - self.mean) / self.scale

    def undo(self, data: Tensor) -> Tensor:
        return data * self.scale + self.mean
