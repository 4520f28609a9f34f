"""Sizes a model's uncertainty by its errors on transitions that it had not yet learned."""

import torch
from torch import Tensor

from proxygp.estimators.metrics import Z_95

_WINDOW = 50
_LEAST_ROWS = 5


class OnlineCalibration:
    """Each output's variance is multiplied so that 95% intervals would hold 95% of new errors."""

    def __init__(self, outputs: int) -> None:
        self.errors = torch.empty(0, outputs).double()  # in predicted standard deviations

    def add(self, errors: Tensor) -> None:
        self.errors = torch.cat([self.errors, errors.abs()])[-_WINDOW:].clone()

    def factor(self) -> Tensor:
        if len(self.errors) < _LEAST_ROWS:
            return self.errors.new_ones(self.errors.shape[1])
        # The next error falls below the k-th smallest of n with a chance of k / (n + 1).
        rows = len(self.errors)
        level = min(1.0, (0.95 * (rows + 1) - 1) / (rows - 1))
        return (self.errors.quantile(level, 0) / Z_95).square().clamp_min(1e-4)
