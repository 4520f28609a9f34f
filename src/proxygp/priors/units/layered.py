"""Units of the form φ(w·x + b), stacked to any depth."""

from abc import abstractmethod
from functools import cached_property
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from proxygp.priors.options import BIAS, WEIGHTS, Options
from proxygp.priors.quadrature import HermiteSeries
from proxygp.priors.units.base import (
    Draw,
    Hyperparameters,
    Slopes,
    Unit,
    inner_products,
    mean_squares,
    pooled,
    times,
)

MAX_DEPTH = 256


class LayeredUnit(Unit):
    """The first layer's pre-activations have covariance k = σ²_b + Σ_d σ²_w,d a_d b_d.

    Each further layer has k' = σ²_b + σ²_hidden E[φφ'], plus k if it is residual. A subclass needs
    only `activation`. With `expectation` as well, its kernel is exact and faster.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A parent's formulas do not hold for another activation.
        for changed, derived in (("activation", "expectation"), ("expectation", "partials")):
            if changed in vars(cls) and derived not in vars(cls):
                setattr(cls, derived, getattr(LayeredUnit, derived))

    def __init__(self, options: Options, inputs: int) -> None:
        weights = options.hyperparameter("weight_variance", inputs, hyperprior=WEIGHTS)
        options.hyperparameter("bias_variance", hyperprior=BIAS)
        self.depth = options.integer("depth", 1, MAX_DEPTH)
        self.residual = options.flag("residual")
        if self.depth > 1:
            options.hyperparameter("hidden_weight_variance", default=fmean(weights.value))

    @abstractmethod
    def activation(self, z: Tensor) -> Tensor:
        """φ(z)."""

    def expectation(self, aa: Tensor, bb: Tensor, ab: Tensor) -> Tensor:
        """E[φ(u) φ(v)] for centred Gaussians with variances `aa`, `bb` and covariance `ab`."""
        return self._series.expectation(aa, bb, ab)

    def partials(self, k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`expectation` for a covariance matrix `k`, and its derivatives in `aa` and in `ab`."""
        if type(self).expectation is LayeredUnit.expectation:
            return self._series.partials(k)
        variance = k.diagonal(0, -2, -1)[..., None].expand_as(k)
        aa, ab = variance.clone().requires_grad_(), k.clone().requires_grad_()
        with torch.enable_grad():
            value = self.expectation(aa, variance.mT, ab)
            by_aa, by_ab = torch.autograd.grad(value.sum(), (aa, ab), materialize_grads=True)
        return value.detach(), by_aa, by_ab

    @cached_property
    def _series(self) -> HermiteSeries:
        return HermiteSeries(self.activation, self.name)

    def covariance(self, hyper: Hyperparameters, a: Tensor, b: Tensor, diag: bool) -> Tensor:
        scale, bias = hyper["weight_variance"].sqrt(), hyper["bias_variance"]
        aa, bb, ab = (k + bias for k in inner_products(a * scale, b * scale, diag))
        for _ in range(self.depth - 1):
            aa, bb, ab = (
                bias + hyper["hidden_weight_variance"] * self.expectation(*k) + self.residual * k[2]
                for k in ((aa, aa, aa), (bb, bb, bb), (aa, bb, ab))
            )
        return self.expectation(aa, bb, ab)

    def with_slopes(self, hyper: Hyperparameters, x: Tensor) -> tuple[Tensor, Slopes]:
        weights, bias = hyper["weight_variance"], hyper["bias_variance"]
        scaled = x * weights.sqrt()
        # The bias is the weight of one more input, which is constant.
        scaled = torch.cat([scaled, bias.sqrt().expand_as(scaled[..., :1, :])], -2)
        k = scaled.mT @ scaled
        value, by_aa, by_ab = self.partials(k)
        # Derivatives are carried forwards through the layers, so depth costs no memory.
        later: dict[str, Tensor] = {}
        if self.depth > 1:
            hidden = hyper["hidden_weight_variance"]
            k_aa, k_ab, k_bias, k_hidden = (torch.full_like(k, start) for start in (0, 1, 0, 0))
            for layer in range(self.depth):
                value_aa = by_aa * _variance_slope(k_aa, k_ab) + by_ab * k_aa
                value_ab = by_ab * k_ab
                value_bias, value_hidden = (_chain(by_aa, by_ab, t) for t in (k_bias, k_hidden))
                if layer < self.depth - 1:
                    k = bias + hidden * value + self.residual * k
                    k_aa = hidden * value_aa + self.residual * k_aa
                    k_ab = hidden * value_ab + self.residual * k_ab
                    k_bias = bias + hidden * value_bias + self.residual * k_bias
                    k_hidden = hidden * (value + value_hidden) + self.residual * k_hidden
                    value, by_aa, by_ab = self.partials(k)
            by_aa, by_ab = value_aa, value_ab
            later = {"bias_variance": value_bias, "hidden_weight_variance": value_hidden}

        def slopes(s: Tensor | None, v: Tensor) -> dict[str, Tensor]:
            own, squares = times(s, by_aa), scaled.square()
            first = scaled * ((scaled * v) @ times(s, by_ab))
            first += squares * (v @ own.mT) + (squares * v) @ own
            result = {
                "weight_variance": pooled(first[..., :-1, :], weights),
                "bias_variance": first[..., -1:, :],
            }
            return result | {key: result.get(key, 0) + v @ times(s, t) for key, t in later.items()}

        return value, slopes

    def features(self, hyper: Hyperparameters, x: Tensor, width: int, draw: Draw) -> Tensor:
        bias = hyper["bias_variance"]
        z = draw(hyper["weight_variance"], width, x.shape[-2]) @ x + draw(bias, width, 1)
        for _ in range(self.depth - 1):
            hidden = hyper["hidden_weight_variance"] / width
            update = draw(hidden, width, width) @ self.activation(z) + draw(bias, width, 1)
            z = z + update if self.residual else update
        return self.activation(z)

    def typical(self, x: Tensor) -> dict[str, Tensor]:
        one = x.new_ones(())
        return {
            "weight_variance": 1 / (len(x) * mean_squares(x)),
            "bias_variance": one,
            "hidden_weight_variance": one,
        }


def _variance_slope(by_aa: Tensor, by_ab: Tensor) -> Tensor:
    """How each point's variance follows its first layer's, in which aa, bb and ab move together."""
    return (2 * by_aa.diagonal(0, -2, -1) + by_ab.diagonal(0, -2, -1))[..., None]


def _chain(by_aa: Tensor, by_ab: Tensor, change: Tensor) -> Tensor:
    """The change in an expectation, given that in its covariance matrix."""
    one_side = by_aa * change.diagonal(0, -2, -1)[..., None]
    return by_ab * change + one_side + one_side.mT
