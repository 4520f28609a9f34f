"""Sizes a model's uncertainty by its errors on transitions that it had not yet learned."""

import torch
from torch import Tensor

from proxygp.control.worlds.base import Metrics
from proxygp.rows import Z_95, Moments

_LEAST_ROWS = 5
_FADING = 5.0  # of the logarithm of an error's weight, over the memory
# Of an output's deviation. Finer knowledge is not sought, or a noise-free system would never bore.
RESOLUTION = 0.1


class OnlineCalibration:
    """Each output's variance is multiplied so that 95% intervals would hold 95% of new errors."""

    def __init__(self, outputs: int, window: int = 50, memory: int = 0) -> None:
        """`factor` follows the last `window` errors, and `lasting_factor` about `memory`."""
        self.window, self._memory = window, memory
        self.errors = torch.empty(0, outputs).double()  # in predicted standard deviations

    def add(self, errors: Tensor) -> None:
        kept = max(self.window, 2 * self._memory)
        self.errors = torch.cat([self.errors, errors.abs()])[-kept:].clone()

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
        rows = len(errors := self.errors[-self.window :])
        level = min(1.0, (0.95 * (rows + 1) - 1) / (rows - 1))
        return (errors.quantile(level, 0) / Z_95).square().clamp_min(1e-4)

    def lasting_factor(self) -> Tensor:
        """For any step of an episode: the last few often show only its calm end."""
        if len(self.errors) <= self.window:
            return self.factor()
        ages = torch.arange(len(self.errors)).flip(0).double() / self._memory
        weights = (-_FADING * ages).softmax(0)
        errors, order = self.errors.sort(0)
        ends = errors.gather(0, (weights[order].cumsum(0) < 0.95).sum(0, keepdim=True))[0]
        return (ends / Z_95).square().clamp_min(1e-4)
