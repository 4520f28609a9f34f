"""The anchored ensemble and its GP, combined on held-out rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from proxygp.likelihoods.calibration import calibrate
from proxygp.posteriors.base import POSTERIORS, Paths, Posterior
from proxygp.posteriors.folds import calibration_folds
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.rows import Moments, Rows
from proxygp.runtime import stream, stream_seed
from proxygp.settings import Settings

_PARTS = ("anchored", "gp")
_TRIAL_STEPS, _PROMISING_SHARE = 0.2, 0.25


class Stacked(Posterior):
    """A mixture of the two, each calibrated alone, reduced to its mean and covariance.

    The shares minimise the held-out squared error. Where the two disagree, as they do away from
    the data, the difference adds to the variance.
    """

    name = "stacked"

    def __init__(self, settings: Settings, architecture: Architecture, outputs: int) -> None:
        self.parts = [POSTERIORS[name](settings, architecture, outputs) for name in _PARTS]
        super().__init__(settings, architecture, outputs)
        self.device = self.parts[0].device
        # Each part's share, and multiples of its variance and noise: [3, parts, outputs].
        self._blend = _even_blend(outputs)
        self._gp_priors: Sequence[Prior] = ()
        self._last_held_out: tuple[Rows, Tensor, Moments] | None = None

    def copy(self) -> Self:
        twin = super().copy()
        twin.parts = [part.copy() for part in self.parts]
        return twin

    def refine(self, rows: Rows, priors: Sequence[Prior]) -> Sequence[Prior]:
        """The GP alone takes the short scales that all rows reveal: networks cannot carry them."""
        self._gp_priors = self.parts[1].refine(rows, priors)
        return priors

    def condition(self, rows: Rows, priors: Sequence[Prior]) -> None:
        self._allow_steps(1)
        if (folds := calibration_folds(rows, self.settings)) is not None:
            self._blend, moments = self._stack(rows, priors, folds)
            self._last_held_out = rows, folds, moments
        for part, own in zip(self.parts, self._priors(priors), strict=True):
            part.condition(rows, own)
        self.steps = self.parts[0].steps

    def held_out(self, rows: Rows, priors: Sequence[Prior], folds: Tensor) -> Moments:
        last = self._last_held_out
        if last is not None and last[0] is rows and torch.equal(last[1], folds):
            return last[2]
        return self._stack(rows, priors, folds)[1]

    def moments(self, x: Tensor) -> Moments:
        return _blended([part.moments(x) for part in self.parts], self._blend)

    def covariance(self, x: Tensor) -> Tensor:
        shares, spreads, _ = self._blend[..., None, None]
        first, second = (part.moments(x.flatten(0, -2)).mean for part in self.parts)
        gap = (first - second).unflatten(0, x.shape[:-1]).mT[..., None]
        covariances = torch.stack([part.covariance(x) for part in self.parts], -4)
        return (shares * spreads * covariances).sum(-4) + shares.prod(0) * gap * gap.mT

    def design_covariance(self, x: Tensor) -> Tensor:
        shares, spreads, _ = self._blend[..., None, None]
        covariances = torch.stack([part.design_covariance(x) for part in self.parts])
        return (shares * spreads * covariances).sum(0)

    def paths(self, count: int, spread: Tensor, seed: int | None = None) -> Paths:
        shares, spreads, _ = self._blend
        seeds = [None if seed is None else stream_seed(seed, name) for name in _PARTS]
        parts = zip(self.parts, shares * spreads * spread, seeds, strict=True)
        draws = [part.paths(count, own_spread, own_seed) for part, own_spread, own_seed in parts]
        means = [part.paths(1, 0 * spread) for part in self.parts]
        generator = stream(self.settings.seed if seed is None else seed, "disagreement")
        normal = torch.stack([torch.randn(self.outputs, generator=generator) for _ in range(count)])
        lean = normal.mT * (shares.prod(0) * spread).sqrt()[:, None]
        # Each draw brings its part's whole mean, of which only the part's share should stay.
        mean_weights = shares[..., None] - 1 + torch.stack([lean, -lean])
        return _StackedPaths(draws, means, mean_weights.to(self.device))

    def state(self) -> dict[str, Any]:
        priors = [(dict(prior.values), prior.noise) for prior in self._gp_priors]
        parts = [part.state() for part in self.parts]
        return {"parts": parts, "blend": self._blend, "gp_priors": priors}

    def restore(self, state: dict[str, Any], rows: Rows, priors: Sequence[Prior]) -> None:
        self._blend = state["blend"]
        self._gp_priors = [Prior(*prior) for prior in state["gp_priors"]]
        for part, own, prior in zip(self.parts, state["parts"], self._priors(priors), strict=True):
            part.restore(own, rows, prior)

    def _priors(self, priors: Sequence[Prior]) -> list[Sequence[Prior]]:
        return [priors, self._gp_priors or priors]

    def _allow_steps(self, fraction: float) -> None:
        steps = math.ceil(fraction * self.settings.max_steps)
        for part in self.parts:
            part.settings = replace(self.settings, max_steps=steps)

    def _stack(self, rows: Rows, priors: Sequence[Prior], folds: Tensor) -> tuple[Tensor, Moments]:
        (networks, gp), (_, y, weights, _) = self.parts, rows.take(folds >= 0)
        blend, of_gp = _even_blend(self.outputs), gp.held_out(rows, self._priors(priors)[1], folds)
        # Networks that earn little in their first steps get no more, here or on all rows.
        for fraction in (_TRIAL_STEPS, 1):
            self._allow_steps(fraction)
            held_out = networks.held_out(rows, priors, folds), of_gp
            gap, miss = held_out[0].mean - of_gp.mean, y - of_gp.mean
            share = (weights * gap * miss).sum(0) / (weights * gap * gap).sum(0)
            blend[0, 0] = share.nan_to_num(0.5).clamp(0, 1)
            if blend[0, 0].max() < _PROMISING_SHARE:
                break
        blend[0, 1] = 1 - blend[0, 0]
        for part, moments in enumerate(held_out if self.settings.calibrate else ()):
            for i in range(self.outputs):
                mean, variance, noise = moments.output(i)
                scales = calibrate(y[:, i] - mean, variance, noise / weights[:, i])
                blend[1:, part, i] = blend.new_tensor(scales)
        return blend, _blended(held_out, blend)


class _StackedPaths(Paths):
    def __init__(self, draws: list[Paths], means: list[Paths], mean_weights: Tensor) -> None:
        self.count, self.device = draws[0].count, mean_weights.device
        self._parts = list(zip(draws, means, mean_weights[..., None], strict=True))

    def __call__(self, x: Tensor) -> Tensor:
        points = x if x.dim() == 2 else x.transpose(0, 1).flatten(1)
        total = x.new_zeros(())
        for draws, mean, weights in self._parts:
            centre = mean(points.to(mean.device)).to(x).view(len(weights), -1, x.shape[-1])
            total = total + draws(x.to(draws.device)).to(x) + weights.to(x) * centre
        return total


def _even_blend(outputs: int) -> Tensor:
    return torch.tensor([0.5, 1, 1]).double()[:, None, None].repeat(1, len(_PARTS), outputs)


def _blended(parts: Sequence[Moments], blend: Tensor) -> Moments:
    shares, spreads, noises = blend[:, :, None]
    mean, variance, noise = (torch.stack(part) for part in zip(*parts, strict=True))
    disagreement = shares.prod(0) * (mean[0] - mean[1]).square()
    return Moments(
        (shares * mean).sum(0),
        (shares * spreads * variance).sum(0) + disagreement,
        (shares * noises * noise).sum(0),
    )
