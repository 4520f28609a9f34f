"""Standardisation of columns."""

from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.rows import Moments

ROUNDING = 1e-13  # of a column's size: with no more spread than this, it is constant
_FAR_OFF = 50  # standard deviations


class Scaler(NamedTuple):
    mean: Tensor
    scale: Tensor

    @classmethod
    def fit(
        cls, data: Tensor, standardize: bool, *, targets: bool = False, trust: Tensor | None = None
    ) -> "Scaler":
        """`trust` weighs each entry, so that outliers do not set the scale."""
        if not standardize:
            return cls(torch.zeros_like(data[0]), torch.ones_like(data[0]))
        mean, spread = data.mean(0), data.std(0, correction=0)
        if trust is not None:
            shares = trust / trust.sum(0)
            mean = (shares * data).sum(0)
            spread = (shares * (data - mean).square()).sum(0).sqrt()
        # A constant column's spread is rounding error. Dividing an input by it would blow up
        # any later change, while a constant target should be predicted closely.
        size = mean.abs()
        stand_in = 1e-3 * size.where(size > 0, 1e-3) if targets else size.clamp_min(1)
        return cls(mean, spread.where(spread > ROUNDING * size, stand_in))

    def column(self, index: int) -> "Scaler":
        return Scaler(self.mean[index], self.scale[index])

    def apply(self, data: Tensor) -> Tensor:
        return (data - self.mean) / self.scale

    def varies(self, data: Tensor) -> Tensor:
        """For each column, by more than rounding. A prior tuned to that would underflow."""
        return (data - self.mean).abs().amax(0) > ROUNDING * self.mean.abs()

    def undo(self, data: Tensor) -> Tensor:
        return data * self.scale + self.mean

    def undo_moments(self, moments: Moments) -> Moments:
        square = self.scale.square()
        return Moments(self.undo(moments.mean), moments.variance * square, moments.noise * square)


def outgrown(old: Tensor, new: Tensor, *, targets: bool = False) -> Tensor:
    """For each column, whether `new` has a value that the scale of `old` cannot serve."""
    scaler = Scaler.fit(old, True, targets=targets)
    far = (scaler.apply(new).abs() > _FAR_OFF).any(0)
    if targets and len(new):  # a constant one's scale is a guess, and its prior knows no change
        far |= scaler.varies(new) & ~scaler.varies(old)
    return far
