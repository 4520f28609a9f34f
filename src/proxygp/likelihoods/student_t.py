"""Noise with heavy tails, under which a gross outlier has little say."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy
from scipy.optimize import minimize
from scipy.special import gammaln
from torch import Tensor

from proxygp.likelihoods.base import Distribution, Likelihood, location_and_scale
from proxygp.likelihoods.calibration import MOST_SPREAD
from proxygp.rows import Moments

_LEAST_DEGREES, _MOST_DEGREES = 2.2, 200.0  # above 2, so that there is a standard deviation


@dataclass(frozen=True)
class StudentT(Likelihood):
    """The target is Student's t about the mean, and the calibrated variances give its scale."""

    name = "student_t"
    degrees: float = 4.0

    def fitted(self, x: Tensor, y: Tensor, held_out: Moments) -> Self:
        spread, noise, degrees = fit_tails(y, held_out)
        return replace(self, spread=spread, noise=noise, degrees=degrees)

    def parameters(self) -> float:
        return 3

    def weights(self, x: Tensor, y: Tensor, held_out: Moments) -> Tensor:
        """The expected precision of each row, as in expectation–maximisation."""
        mean, variance, noise = self.calibrated(x, held_out)
        return (self.degrees + 1) / (self.degrees + (y - mean).square() / (variance + noise))

    def distribution(self, calibrated: Moments) -> Distribution:
        return scipy.stats.t(self.degrees, *location_and_scale(calibrated))


def fit_tails(y: Tensor, held_out: Moments) -> tuple[float, float, float]:
    """The likeliest multiples of the variance and the noise, and degrees of freedom."""
    squares, variance, noise = (a.numpy() for a in ((y - held_out.mean).square(), *held_out[1:]))
    typical = math.log(max(float(np.median(squares / noise)), 1e-6))

    def cost(logs: np.ndarray) -> float:
        a, b, degrees = np.exp(logs)
        scale = a * variance + b * noise
        height = gammaln((degrees + 1) / 2) - gammaln(degrees / 2) - math.log(degrees) / 2
        misfit = (degrees + 1) * np.log1p(squares / scale / degrees) + np.log(scale)
        return float(misfit.mean() / 2 - height)

    bounds = [
        (0, math.log(MOST_SPREAD)),
        (typical - 4, typical + 3),
        (math.log(_LEAST_DEGREES), math.log(_MOST_DEGREES)),
    ]
    start = [0, typical, math.log(6)]
    a, b, degrees = np.exp(minimize(cost, start, method="L-BFGS-B", bounds=bounds).x).tolist()
    return a, b, degrees
