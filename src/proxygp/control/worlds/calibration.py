"""Sizes a model's uncertainty by its errors on transitions that it had not yet learned."""

import torch
from torch import Tensor

from proxygp.control.worlds.base import Metrics
from proxygp.rows import Z_95, Moments

_LEAST_ROWS = 5
# Of an output's deviation. Finer knowledge is not sought, or a noise-free system would never bore.
RESOLUTION = 0.1


class OnlineCalibration:
    """Each output's variance is multiplied so that 95% intervals would hold 95% of new errors."""

    def __init__(self, outputs: int, window: int = 50) -> None:
        self.window = window
        self.errors = torch.empty(0, outputs).double()  # in predicted standard deviations

    def add(self, errors: Tensor) -> None:
        self.errors = torch.cat([self.errors, errors.abs()])[-self.window :].clone()

    def scored(self, y: Tensor, predicted: Moments, states: int, learn: bool) -> Metrics:
        """Scores of new rows, whose first `states` outputs are the change of state."""
        mean, variance, noise = predicted
        errors = (y - mean) / (variance + noise).sqrt()
        covered = errors.square() <= Z_95**2 * self.factor()
        if learn:
            self.add(errors)
        return {
            "squared_error": (y - mean)[:, :states].square().mean(1),
            "covered": covered[:, :states].double().mean(1),
            "information": (variance / noise).log1p().sum(1) / 2,
        }

    def factor(self) -> Tensor:
        if len(self.errors) < _LEAST_ROWS:
            return self.errors.new_ones(self.errors.shape[1])
        # The next error falls below the k-th smallest of n with a chance of k / (n + 1).
        rows = len(self.errors)
        level = min(1.0, (0.95 * (rows + 1) - 1) / (rows - 1))
        return (self.errors.quantile(level, 0) / Z_95).square().clamp_min(1e-4)
