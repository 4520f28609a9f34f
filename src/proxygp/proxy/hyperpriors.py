"""The hyperpriors and bounds of one output, over the logs of its hyperparameters and noise."""

import math

import numpy as np
import torch
from torch import Tensor

from proxygp.priors.architecture import Architecture
from proxygp.priors.options import Hyperprior
from proxygp.proxy.gp import Prior
from proxygp.rows import Array
from proxygp.settings import Settings

_TYPICAL_NOISE = 0.05
_LOG_RANGE = 14.0


def typical_prior(
    architecture: Architecture, x: Tensor, y: Tensor, weights: Tensor | None = None
) -> Prior:
    """Variances on the data's scale: the centres of the hyperpriors. Periods are left out."""
    weights = torch.ones_like(y) if weights is None else weights
    variance, square = target_variance(y, weights), float(weights @ y.square() / weights.sum())
    values = architecture.typical_values(x, max(variance, square))
    return Prior(values, _TYPICAL_NOISE * variance * float(weights.mean()))


def target_variance(y: Tensor, weights: Tensor | None = None) -> float:
    """The targets' variance, or a usable scale where they are constant."""
    shares = torch.ones_like(y) / len(y) if weights is None else weights / weights.sum()
    variance, square = float(shares @ (y - shares @ y).square()), float(shares @ y.square())
    return variance if variance > 1e-20 * square else square or 1.0


class Hyperpriors:
    """Normal in each log, with a standard deviation of 1, or of the slack on the smoother side.

    The slack lets ARD switch an irrelevant input off. Logs follow the architecture's settings,
    and the noise comes last.
    """

    def __init__(
        self,
        architecture: Architecture,
        x: Tensor,
        y: Tensor,
        settings: Settings,
        weights: Tensor | None = None,
    ) -> None:
        self.sizes = {key: len(setting.value) for key, setting in architecture.settings.items()}
        typical = typical_prior(architecture, x, y, weights)
        spans = x.amax(0) - x.amin(0)
        spans = spans.where(spans > 0, 1.0)
        periods = {key: spans[list(dims)] for key, dims in architecture.periods().items()}
        self.centre = self.encode(Prior(typical.values | periods, typical.noise))
        self.lower, self.upper = self.centre - _LOG_RANGE, self.centre + _LOG_RANGE
        self.lower[-1] = math.log(settings.noise_floor * typical.noise / _TYPICAL_NOISE)

        kinds = [s.hyperprior for s in architecture.settings.values() for _ in s.value]
        kinds.append(Hyperprior(smoother=-1))  # the noise, which has a slack of its own
        self.is_period = np.array([kind.period for kind in kinds])
        self._smoother = np.array([kind.smoother for kind in kinds])
        self._precision = settings.hyperpriors * ~self.is_period
        self._slack = np.full(len(kinds), float(settings.hyperprior_slack))
        self._slack[-1] = settings.noise_slack

    def encode(self, prior: Prior) -> Array:
        parts = [prior.values[key].cpu().numpy() for key in self.sizes]
        return np.log(np.concatenate([*parts, [prior.noise]]))

    def decode(self, logs: Array) -> Prior:
        parts = torch.from_numpy(np.exp(logs[:-1])).split(list(self.sizes.values()))
        return Prior(dict(zip(self.sizes, parts, strict=True)), math.exp(logs[-1]))

    def precision(self, logs: Array) -> Array:
        """That of the side of its centre on which each log lies."""
        smoother = (logs - self.centre) * self._smoother > 0
        return self._precision * np.where(smoother, self._slack**-2, 1)
