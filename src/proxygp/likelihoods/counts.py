"""Counts of events: Poisson, or more scattered than that."""

import itertools
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
import scipy
import torch
from torch import Tensor

from proxygp.likelihoods.base import Distribution, Likelihood, log_density
from proxygp.rows import Moments

_LEAST_RATE = 1e-3
_SPREADS = (1, 2, 4, 10)
_DISPERSIONS = (0, *np.geomspace(1e-4, 10, 21).tolist())


@dataclass(frozen=True)
class Counts(Likelihood):
    """Regresses on Anscombe's √(y + 3/8), on which Poisson noise has nearly one variance.

    The target is negative binomial. Its variance is the rate, plus `dispersion` times its square,
    plus the rate's own variance.
    """

    name = "counts"
    needs = "whole numbers from zero up"
    head_start = 5.0
    dispersion: float = 0.0
    gain: float = 1.0  # the square root understates rates that are more scattered than Poisson's

    @staticmethod
    def admits(y: Tensor) -> Tensor:
        return (y >= 0) & (y == y.round())

    @staticmethod
    def latent(y: Tensor) -> Tensor:
        return (y + 3 / 8).sqrt()

    def expected(self, latent: Tensor, noise: Tensor) -> Tensor:
        return self.gain * _rate(latent)

    def fitted(self, x: Tensor, y: Tensor, held_out: Moments) -> Self:
        gain = float((y.sum() + 1) / (_rate(held_out.mean).sum() + 1))
        trials = [
            replace(self, spread=spread, dispersion=dispersion, gain=gain)
            for spread, dispersion in itertools.product(_SPREADS, _DISPERSIONS)
        ]
        scores = [log_density(t.distribution(t.calibrated(x, held_out)), y).sum() for t in trials]
        return trials[int(torch.stack(scores).nan_to_num(-torch.inf).argmax())]

    def weights(self, x: Tensor, y: Tensor, held_out: Moments) -> Tensor:
        logs = (self.dispersion * _rate(held_out.mean)).log1p()
        return (logs.mean() - logs).exp()

    def distribution(self, calibrated: Moments) -> Distribution:
        # Three-point Gauss–Hermite quadrature over the function's uncertainty.
        offsets = calibrated.mean.new_tensor([-1.0, 0.0, 1.0]) * 3**0.5
        shares = calibrated.mean.new_tensor([1.0, 4.0, 1.0]) / 6
        latent = calibrated.mean[..., None] + calibrated.variance.sqrt()[..., None] * offsets
        rates = self.gain * _rate(latent)
        mean = rates @ shares
        doubt = (rates - mean[..., None]).square() @ shares
        excess = (doubt + self.dispersion * mean.square()).clamp_min(1e-6 * mean)
        return scipy.stats.nbinom(
            (mean.square() / excess).numpy(), (mean / (mean + excess)).numpy()
        )


def _rate(latent: Tensor) -> Tensor:
    """The Poisson rate whose transformed counts have this mean."""
    means, rates = _table()
    small = torch.from_numpy(np.interp(latent.detach().numpy(), means, rates))
    return small.where(latent < means[-1], latent.square() - 1 / 8)


@cache
def _table() -> tuple[np.ndarray, np.ndarray]:
    rates, counts = np.geomspace(_LEAST_RATE, 30, 300), np.arange(120)
    return scipy.stats.poisson.pmf(counts, rates[:, None]) @ np.sqrt(counts + 3 / 8), rates
