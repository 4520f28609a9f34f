"""What passes between the parts of a model: rows going in, and moments coming out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from proxygp.runtime import stream

Array = NDArray[np.float64]
Z_95 = 1.959964  # deviations on each side of a Gaussian 95% interval


class Rows(NamedTuple):
    """Training rows, on the CPU."""

    x: Tensor  # [rows, inputs], float64
    y: Tensor  # [rows, outputs]
    weights: Tensor  # [rows, outputs], positive: a row's noise variance is divided by its weight
    groups: Tensor  # [rows], integers: rows of one group are held out together

    @classmethod
    def of(
        cls, x: Tensor, y: Tensor, weights: Tensor | None = None, groups: Tensor | None = None
    ) -> "Rows":
        """By default every weight is 1, and every row is a group of its own."""
        weights = torch.ones_like(y) if weights is None else weights.reshape(len(y), -1)
        groups = torch.arange(len(x), device=x.device) if groups is None else groups
        return cls(x, y, weights.expand_as(y).contiguous(), groups)

    @property
    def size(self) -> int:
        return len(self.x)

    def take(self, index: Tensor) -> "Rows":
        return Rows(*(part[index] for part in self))

    def output(self, column: int) -> "Rows":
        return self._replace(y=self.y[:, column, None], weights=self.weights[:, column, None])


class Moments(NamedTuple):
    """Marginal moments, each `[..., rows, outputs]`."""

    mean: Tensor
    variance: Tensor  # of the function, without the noise
    noise: Tensor  # the variance that observing a row of weight 1 adds

    @classmethod
    def stacked(cls, outputs: Sequence["Moments"]) -> "Moments":
        return cls(*(torch.stack(part, -1) for part in zip(*outputs, strict=True)))

    def output(self, column: int) -> "Moments":
        return Moments(*(part[..., column] for part in self))

    def take(self, index: Tensor) -> "Moments":
        return Moments(*(part[index] for part in self))


def sample_rows(rows: int, most: int, seed: int) -> Tensor:
    """Every row, or a seeded random subset of `most`."""
    return torch.randperm(rows, generator=stream(seed, "subset"))[:most].sort().values


def numbered(labels: Tensor) -> Tensor:
    """Number the distinct entries, or rows, from 0 as they first appear. NaN equals NaN."""
    values = labels.numpy() + 0  # which turns −0 into 0
    values = np.where(values == values, values, np.nan) if labels.is_floating_point() else values
    numbers: dict[bytes, int] = {}
    return torch.tensor([numbers.setdefault(row.tobytes(), len(numbers)) for row in values]).long()
