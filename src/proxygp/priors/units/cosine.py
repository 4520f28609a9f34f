"""The stationary unit."""

import math
from statistics import fmean

import torch
from torch import Tensor

from proxygp.priors.options import WEIGHTS, Options
from proxygp.priors.units.base import (
    Draw,
    Hyperparameters,
    Slopes,
    Unit,
    inner_products,
    pooled,
    square_gaps,
    times,
)
from proxygp.priors.units.layered import MAX_DEPTH

_LEAST_CHI_SQUARE = 1e-10
_MOST_DECAY = 100.0  # smaller correlations would fill a factorisation with slow subnormals


class Cosine(Unit):
    """φ = cos sz + sin sz with z = w·x. E[φφ'] depends only on r² = Σ_d σ²_w,d (a_d − b_d)².

    With s = 1 it is exp(−r²/2). With 1/s² the mean of 2ν squared normals, it is Matérn's of
    smoothness ν. Each further layer has r'² = 2 σ²_hidden (1 − E[φφ']), plus r² if it is residual.
    """

    name = "cosine"

    def __init__(self, options: Options, inputs: int) -> None:
        weights = options.hyperparameter("weight_variance", inputs, hyperprior=WEIGHTS)
        self.smoothness = options.number_among("smoothness", [0.5, 1.5, 2.5])
        self.depth = options.integer("depth", 1, MAX_DEPTH)
        self.residual = options.flag("residual")
        if self.depth > 1:
            options.hyperparameter("hidden_weight_variance", default=fmean(weights.value))

    def covariance(self, hyper: Hyperparameters, a: Tensor, b: Tensor, diag: bool) -> Tensor:
        squared = squared_distances(a, b, hyper["weight_variance"].sqrt(), diag)
        for _ in range(self.depth - 1):
            update = 2 * hyper["hidden_weight_variance"] * (1 - self.correlation(squared))
            squared = squared + update if self.residual else update
        return self.correlation(squared)

    def correlation(self, squared: Tensor) -> Tensor:
        """E[φφ'] at r²."""
        if self.smoothness is None:
            return (squared * -0.5).exp()
        # The clamp has no slope at coincident points, where the root's is infinite.
        bounds = torch.finfo(squared.dtype)
        r = (squared * (2 * self.smoothness)).clamp(math.sqrt(bounds.tiny), 1e6).sqrt()
        decay = (-r).exp()
        if self.smoothness == 0.5:
            return decay
        return decay * (1 + r if self.smoothness == 1.5 else 1 + r * (1 + r / 3))

    def with_slopes(self, hyper: Hyperparameters, x: Tensor) -> tuple[Tensor, Slopes]:
        if self.depth > 1:
            return super().with_slopes(hyper, x)
        weights, nu = hyper["weight_variance"], self.smoothness
        # `decline` is the slope in r² divided by `factor`. In place, this takes half the time.
        r = squared_distances(x, x, (weights * (2 * nu if nu else 0.5)).sqrt(), False)
        if nu:
            r.sqrt_()
        value = decline = r.clamp_max(_MOST_DECAY).neg_().exp_()
        factor = -0.5 if nu in (None, 0.5) else -1.5 if nu == 1.5 else -5 / 6
        if nu == 0.5:
            decline = (value / r).nan_to_num_(posinf=0)
        elif nu == 1.5:
            value = r.add_(1).mul_(decline)
        elif nu == 2.5:
            decline = torch.addcmul(value, value, r)
            value = torch.addcmul(decline, value, r.square_(), value=1 / 3)

        def slopes(s: Tensor | None, v: Tensor) -> dict[str, Tensor]:
            each = square_gaps(times(s, decline), v, x) * (factor * weights)
            return {"weight_variance": pooled(each, weights)}

        return value, slopes

    def features(self, hyper: Hyperparameters, x: Tensor, width: int, draw: Draw) -> Tensor:
        z = draw(hyper["weight_variance"], width, x.shape[-2]) @ x
        hidden = self._activation(z, hyper, draw)
        for _ in range(self.depth - 1):
            update = draw(hyper["hidden_weight_variance"] / width, width, width) @ hidden
            z = z + update if self.residual else update
            hidden = self._activation(z, hyper, draw)
        return hidden

    def _activation(self, z: Tensor, hyper: Hyperparameters, draw: Draw) -> Tensor:
        if self.smoothness is not None:
            one = torch.ones_like(hyper["weight_variance"][..., :1, :])
            # Detached, these normals stay at their anchors: training never moves a unit's scale.
            normals = draw(one, z.shape[-2], round(2 * self.smoothness)).detach()
            z = z * normals.square().mean(-1, keepdim=True).clamp_min(_LEAST_CHI_SQUARE).rsqrt()
        return (z + math.pi / 4).sin() * math.sqrt(2)

    def typical(self, x: Tensor) -> dict[str, Tensor]:
        variances = x.var(-1, correction=0)
        varies = variances > 1e-24 * x.square().mean(-1)
        return {
            "weight_variance": 1 / (len(x) * variances.where(varies, 1.0)),
            "hidden_weight_variance": x.new_ones(()),
        }


def squared_distances(a: Tensor, b: Tensor, scale: Tensor, diag: bool) -> Tensor:
    """‖scale (a − b)‖², and exactly 0 between coincident points."""
    if diag:
        return ((a - b) * scale).square().sum(-2, keepdim=True)
    if a.shape[-2] == 1 or not a.shape[-1]:
        return ((a * scale)[..., :1, :].mT - (b * scale)[..., :1, :]).square()
    # Inner products cancel badly far from the origin. No outlier can move this new one.
    fixed = a.detach()
    origin = fixed.amin(-1, keepdim=True).clamp_min(0) + fixed.amax(-1, keepdim=True).clamp_max(0)
    aa, bb, ab = inner_products((a - origin) * scale, (b - origin) * scale, diag)
    norms = aa + bb
    squared = torch.add(norms, ab, alpha=-2)
    return squared.masked_fill_(squared <= norms.detach().mul_(8 * torch.finfo(a.dtype).eps), 0)
