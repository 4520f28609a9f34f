"""Positive targets whose errors are proportional."""

import numpy as np
import scipy
from torch import Tensor

from proxygp.likelihoods.base import Distribution, Likelihood, location_and_scale
from proxygp.rows import Moments

# Far from the data the exponential would overflow.
_MOST_LOG, _MOST_SCALE = 300, 7


class LogNormal(Likelihood):
    """log y is the function plus Gaussian noise."""

    name = "lognormal"
    needs = "targets above zero"

    @staticmethod
    def admits(y: Tensor) -> Tensor:
        return y > 0

    @staticmethod
    def latent(y: Tensor) -> Tensor:
        return y.log()

    def expected(self, latent: Tensor, noise: Tensor) -> Tensor:
        return (latent + noise / 2).clamp_max(_MOST_LOG).exp()

    def distribution(self, calibrated: Moments) -> Distribution:
        location, scale = location_and_scale(calibrated)
        median = np.exp(location.clip(-_MOST_LOG, _MOST_LOG))
        return scipy.stats.lognorm(scale.clip(1e-7, _MOST_SCALE), scale=median)
