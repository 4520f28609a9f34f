"""Statistics of columns that are kept up to date without reading old rows again."""

from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.model.scaling import ROUNDING, Scaler

_MOST_DEVIATIONS = 10


class Spread(NamedTuple):
    """Float64, with an entry for each column."""

    rows: int
    mean: Tensor
    squares: Tensor  # the summed squares of the distances from the mean
    low: Tensor
    high: Tensor

    @classmethod
    def empty(cls, columns: int) -> "Spread":
        zeros = torch.zeros(columns).double()
        return cls(0, zeros, zeros, zeros + torch.inf, zeros - torch.inf)

    @classmethod
    def of(cls, rows: Tensor) -> "Spread":
        return cls.empty(rows.shape[1]).including(rows)

    def including(self, new: Tensor) -> "Spread":
        """Chan's update."""
        if not len(new):
            return self
        rows, (variance, mean) = self.rows + len(new), torch.var_mean(new, 0, correction=0)
        gap, share = mean - self.mean, len(new) / rows
        squares = self.squares + len(new) * variance + gap.square() * self.rows * share
        low, high = self.low.minimum(new.amin(0)), self.high.maximum(new.amax(0))
        return Spread(rows, self.mean + gap * share, squares, low, high)

    def deviation(self) -> Tensor:
        """0 for a column that has not moved by more than rounding."""
        moved = self.high - self.low > ROUNDING * self.mean.abs()
        return (self.squares / max(1, self.rows)).sqrt() * moved

    def two_valued(self) -> Tensor:
        """Only rows that all lie at the ends have so large a variance (Bhatia and Davis)."""
        most, deviation = (self.mean - self.low) * (self.high - self.mean), self.deviation()
        return (deviation > 0) & (deviation.square() > (1 - 1e-6) * most)

    def scaler(self, constant: float = 1.0) -> Scaler:
        """No row is over ten scales from the mean. Columns that never moved get `constant`."""
        reach = (self.high - self.mean).maximum(self.mean - self.low)
        deviation = self.deviation()
        scale = deviation.maximum(reach / _MOST_DEVIATIONS)
        return Scaler(self.mean, scale.where(deviation > 0, constant))
