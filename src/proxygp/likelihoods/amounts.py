"""Amounts that are often exactly zero, such as rainfall, claims or sales."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
import torch
from scipy.optimize import minimize
from torch import Tensor

from proxygp.likelihoods.base import Distribution, Likelihood
from proxygp.likelihoods.calibration import MOST_SPREAD
from proxygp.rows import Moments

_LEAST_ZEROS, _LEAST_SHARE, _LEAST_VALUES = 3, 0.05, 6
_DOUBT = 1e-4  # neither zero nor an amount is ever ruled out
# The fields that are fitted, each with its start and its bounds.
_SIGNED = {"odds": (-1.0, -30, 30), "slope": (4.0, 0, 300)}
_POSITIVE = {
    "offset": (0.3, 1e-4, 2),
    "gain": (0.8, 1e-2, 2),
    "scatter": (0.2, 1e-4, 2),
    "noise": (0.5, 1e-4, 10),
    "spread": (1.0, 1, MOST_SPREAD),
}


@dataclass(frozen=True)
class Amounts(Likelihood):
    """Regresses on √y. That mean gives both the chance of any amount, and the amount's size.

    The root of an amount is gamma distributed, with a mean that is linear in the regression's.
    """

    name = "amounts"
    needs = "targets from zero up"
    unit: float = 1.0  # the mean root of the amounts that were seen
    odds: float = -1.0  # the log odds of an amount where the regression gives 0
    slope: float = 4.0  # of those, per unit
    offset: float = 1e-4  # in units
    gain: float = 1.0
    scatter: float = 0.0  # the part of the root's deviation that grows with it

    @staticmethod
    def admits(y: Tensor) -> Tensor:
        return y >= 0

    @staticmethod
    def suits(y: Tensor) -> bool:
        zeros = int((y == 0).sum())
        return (
            zeros >= max(_LEAST_ZEROS, _LEAST_SHARE * len(y)) and len(y.unique()) >= _LEAST_VALUES
        )

    @staticmethod
    def latent(y: Tensor) -> Tensor:
        return y.sqrt()

    def expected(self, latent: Tensor, noise: Tensor) -> Tensor:
        chance, mean, variance = self._parts(Moments(latent, torch.zeros_like(latent), noise))
        return chance * (mean.square() + variance)

    def fitted(self, x: Tensor, y: Tensor, held_out: Moments) -> Self:
        unit = float(y[y > 0].sqrt().mean()) if y.any() else 1.0
        start, low, high = np.vstack([[*_SIGNED.values()], np.log([*_POSITIVE.values()])]).T

        def trial(values: np.ndarray) -> Any:
            numbers = [*values[:2].tolist(), *np.exp(values[2:]).tolist()]
            return replace(self, unit=unit, **dict(zip(_SIGNED | _POSITIVE, numbers, strict=True)))

        def cost(values: np.ndarray) -> float:
            own = trial(values)
            logs = own.distribution(own.calibrated(x, held_out)).logpdf(y.numpy())
            # A weak prior, since zeros that the mean tells apart would drive the slope to its end.
            return float(np.log1p((values - start) ** 2 / 8).sum() - logs.sum())

        bounds = list(zip(low, high, strict=True))
        return trial(minimize(cost, start, method="L-BFGS-B", bounds=bounds, tol=1e-7).x)

    def parameters(self) -> float:
        return len(_SIGNED | _POSITIVE)

    def distribution(self, calibrated: Moments) -> Distribution:
        chance, mean, variance = (part.numpy() for part in self._parts(calibrated))
        return _Hurdle(chance, mean**2 / variance, variance / mean)

    def _parts(self, moments: Moments) -> tuple[Tensor, Tensor, Tensor]:
        """The chance of an amount, and the mean and variance of its root."""
        slope = self.slope / self.unit
        softening = (1 + slope**2 * moments.variance * np.pi / 8).sqrt()
        chance = ((self.odds + slope * moments.mean) / softening).sigmoid()
        # Doubt lifts the mean, or any sizeable amount could be ruled out far from the data.
        above = (moments.mean + (moments.mean.square() + moments.variance + 1e-300).sqrt()) / 2
        mean = self.offset * self.unit + self.gain * above
        variance = moments.variance + moments.noise + (self.scatter * mean).square()
        return _DOUBT + (1 - 2 * _DOUBT) * chance, mean, variance.maximum(1e-12 * mean.square())


class _Hurdle(NamedTuple):
    """Zero, or with some chance the square of a gamma variable. It has the methods of SciPy's."""

    chance: np.ndarray
    shape: np.ndarray
    scale: np.ndarray

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        """At zero, the log probability."""
        root = np.sqrt(np.where(y > 0, y, 1))
        amount = scipy.stats.gamma.logpdf(root, self.shape, scale=self.scale) - np.log(2 * root)
        others = np.where(y == 0, np.log1p(-self.chance), -np.inf)
        return np.where(y > 0, np.log(self.chance) + amount, others)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        above = scipy.special.gammaincc(self.shape, np.sqrt(np.maximum(y, 0)) / self.scale)
        return np.where(y < 0, 0, 1 - self.chance * above)

    def ppf(self, level: np.ndarray) -> np.ndarray:
        above = np.minimum((1 - level) / self.chance, 1)
        return np.asarray((self.scale * scipy.special.gammainccinv(self.shape, above)) ** 2)

    def mean(self) -> np.ndarray:
        return np.asarray(self.chance * self.scale**2 * self.shape * (self.shape + 1))

    def stats(self, moments: str = "mv") -> tuple[Any, Any]:
        mean = self.mean()
        return mean, mean * (self.scale**2 * (self.shape + 2) * (self.shape + 3) - mean)
