"""Fits the size of a posterior's spread and noise to residuals that it has not seen."""

import math

import numpy as np
import scipy
import torch
from torch import Tensor

MOST_SPREAD = 25


def calibrate(residuals: Tensor, variances: Tensor, noise: Tensor) -> tuple[float, float]:
    """The `a` and `b` under which `a × variances + b × noise` is likeliest for the residuals.

    `a` is at least 1: rows near the data say little about how far the spread may shrink.
    """
    error = max(float((residuals.square() / noise).mean()), 1e-6)
    spreads = torch.tensor(np.geomspace(1, MOST_SPREAD, 40))
    noises = torch.tensor(np.geomspace(0.02 * error, 1.2 * error, 80))
    costs = torch.stack(
        [gaussian_nll(residuals, a * variances + noises[:, None] * noise).mean(-1) for a in spreads]
    )
    best = int(costs.argmin())
    return float(spreads[best // len(noises)]), float(noises[best % len(noises)])


def gaussian_nll(residuals: Tensor, variances: Tensor) -> Tensor:
    return (residuals.square() / variances + (2 * math.pi * variances).log()) / 2


def estimation_factor(residuals: int, inputs: int) -> float:
    """A variance that comes from few residuals needs Student's 95% interval, not the normal one."""
    # Each tuned length costs about one, as do the prior's two sizes and calibration's two factors.
    degrees = max(2, residuals - inputs - 4, residuals / 2 - 1)
    return float(scipy.stats.t.ppf(0.975, degrees) / scipy.stats.norm.ppf(0.975)) ** 2
