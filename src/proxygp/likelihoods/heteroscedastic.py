"""Noise whose variance depends on the inputs."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from proxygp.likelihoods.student_t import StudentT, fit_tails
from proxygp.rows import Moments

_KNOTS = torch.tensor([-0.6, 0.0, 0.6], dtype=torch.float64, device="cpu")
_MOST_CURVED_INPUTS = 30
_ITERATIONS = 15
_MOST_LOG_CHANGE = 7.0
_MOST_WEIGHT = 20.0
_GROSS = 3.0  # scales from the mean
_MEDIAN_SQUARE = 0.455  # of a standard normal variable


@dataclass(frozen=True)
class Heteroscedastic(StudentT):
    """The log of the noise is a sum of smooth curves: one in each input, and one in the mean.

    Each curve's size is chosen by its evidence, so most are flat. The noise is only estimated,
    which makes the target Student's t.
    """

    name = "heteroscedastic"
    degrees: float = 30.0
    bounds: Tensor | None = None  # [2, inputs + 1]: beyond them the curves stay level
    curves: Tensor | None = None  # [inputs + 1, basis functions]
    effective_parameters: float = 0.0

    def fitted(self, x: Tensor, y: Tensor, held_out: Moments) -> Self:
        inputs = _with_mean(x, held_out)
        bounds = inputs.quantile(inputs.new_tensor([0.01, 0.99]), 0)
        basis = _basis(inputs, bounds)
        # Not the best level fit: that may call all scatter spread, and leave no noise to vary.
        squares, spread, degrees = (y - held_out.mean).square(), 1.0, fit_tails(y, held_out)[2]
        noise = max(float((squares / held_out.noise).median()) / _MEDIAN_SQUARE, 1e-6)
        for _ in range(2):  # tails that are heavy at first are often only the varying noise
            fixed, free = spread * held_out.variance, noise * held_out.noise
            curves, count = _fit_curves(basis, squares, fixed, free, degrees)
            varied = held_out._replace(noise=held_out.noise * _factor(basis, curves))
            spread, noise, degrees = fit_tails(y, varied)
        fit = replace(self, spread=spread, noise=noise, degrees=degrees, bounds=bounds)
        return replace(fit, curves=curves, effective_parameters=count)

    def parameters(self) -> float:
        return 2 + self.effective_parameters

    def weights(self, x: Tensor, y: Tensor, held_out: Moments) -> Tensor:
        logs = self.calibrated(x, held_out).noise.log()
        by_place = (logs.mean() - logs).exp().clamp(1 / _MOST_WEIGHT, _MOST_WEIGHT)
        # Only a gross outlier loses its say: a smaller miss may be the function's own detail.
        gross = (self.degrees + 1) / (self.degrees + _GROSS**2)
        return by_place * (super().weights(x, y, held_out) / gross).clamp_max(1)

    def calibrated(self, x: Tensor, moments: Moments) -> Moments:
        moments = super().calibrated(x, moments)
        if self.bounds is None or self.curves is None:
            return moments
        factor = _factor(_basis(_with_mean(x, moments), self.bounds), self.curves)
        return moments._replace(noise=moments.noise * factor)


def _with_mean(x: Tensor, moments: Moments) -> Tensor:
    return torch.cat([x, moments.mean[..., None]], -1)


def _basis(inputs: Tensor, bounds: Tensor) -> Tensor:
    """A line and a few bumps in each input: `[rows, inputs, basis functions]`."""
    low, high = bounds
    place = ((2 * inputs - low - high) / (high - low).where(high > low, torch.inf)).clamp(-1, 1)
    bumps = (-((place[..., None] - _KNOTS) / 0.45).square()).exp() - 0.35
    curved = inputs.shape[-1] <= _MOST_CURVED_INPUTS
    return torch.cat([place[..., None], bumps], -1) if curved else place[..., None]


def _factor(basis: Tensor, curves: Tensor) -> Tensor:
    return (basis.flatten(-2) @ curves.flatten()).clamp(-_MOST_LOG_CHANGE, _MOST_LOG_CHANGE).exp()


def _fit_curves(
    basis: Tensor, squares: Tensor, variance: Tensor, noise: Tensor, degrees: float
) -> tuple[Tensor, float]:
    """Fisher scoring, with MacKay's update of each curve's precision. Also counts parameters."""
    shape = basis.shape[1:]
    design = torch.cat([basis.flatten(1), torch.ones_like(squares)[:, None]], 1)
    coefficients, precisions = torch.zeros_like(design[0]), design.new_full((shape[0], 1), 2.0)
    for _ in range(_ITERATIONS):
        varied = noise * (design @ coefficients).clamp(-_MOST_LOG_CHANGE, _MOST_LOG_CHANGE).exp()
        share, ratio = varied / (variance + varied), squares / (variance + varied)
        slope = share * ((degrees + 1) * ratio / (degrees + ratio) - 1) / 2
        prior = torch.cat([precisions.expand(shape).flatten(), design.new_tensor([0.1])])
        information = (design.mT * share.square()) @ design * (degrees / (degrees + 3) / 2)
        covariance = torch.linalg.inv(information + prior.diag())
        step = covariance @ (design.mT @ slope - prior * coefficients)
        coefficients = coefficients + step / max(1.0, float((design @ step).abs().max()) / 2)
        determined = 1 - prior * covariance.diagonal()
        curves = coefficients[:-1].view(shape)
        # The added terms are a weak hyperprior that favours flat curves.
        counts = determined[:-1].view(shape).sum(-1, keepdim=True)
        precisions = (counts + 1) / (curves.square().sum(-1, keepdim=True) + 0.01)
    return curves.clone(), float(determined.sum())
