"""The radial basis function unit."""

import torch
from torch import Tensor

from proxygp.priors.options import WIDTH, Options
from proxygp.priors.units.base import (
    Draw,
    Hyperparameters,
    Slopes,
    Unit,
    inner_products,
    mean_squares,
    pooled,
    square_gaps,
    times,
)


class Rbf(Unit):
    """φ = exp(−‖x − c‖² / 2g) with c ~ N(0, u). For each input, E[φφ'] has the factor

    √(g / (g + 2u)) exp(−(a² + b²) / 2(2u + g)) exp(−(a − b)² / 2(2g + g²/u)).
    """

    name = "rbf"

    def __init__(self, options: Options, inputs: int) -> None:
        options.hyperparameter("width_variance", inputs, hyperprior=WIDTH)
        options.hyperparameter("center_variance")

    def covariance(self, hyper: Hyperparameters, a: Tensor, b: Tensor, diag: bool) -> Tensor:
        g = hyper["width_variance"] * torch.ones_like(a[..., :1])
        u = hyper["center_variance"]
        height = (g / (g + 2 * u)).log().sum(-2, keepdim=True)
        envelope, length = (2 * u + g).rsqrt(), (2 * g + g.square() / u).rsqrt()
        a_far, b_far, _ = inner_products(a * envelope, b * envelope, diag)
        # Distances come from inner products, which cancel badly far from the origin.
        middle = a.detach().mean(-1, keepdim=True)
        aa, bb, ab = inner_products((a - middle) * length, (b - middle) * length, diag)
        return ((height - a_far - b_far - (aa + bb - 2 * ab).clamp_min(0)) / 2).exp()

    def with_slopes(self, hyper: Hyperparameters, x: Tensor) -> tuple[Tensor, Slopes]:
        value = self.covariance(hyper, x, x, False)
        g, u = hyper["width_variance"], hyper["center_variance"]
        total = g + 2 * u

        def slopes(s: Tensor | None, v: Tensor) -> dict[str, Tensor]:
            matrix = times(s, value)
            sums = v @ matrix
            far = (x.square() * sums + (v * x.square()) @ matrix) / (2 * total.square())
            gaps = square_gaps(matrix, v, x) * u / (2 * total.square())
            by_width = sums * u / total + far * g + gaps * 2 * (g + u) / g
            by_center = -sums * u / total + far * 2 * u - gaps
            return {"width_variance": pooled(by_width, g), "center_variance": pooled(by_center, u)}

        return value, slopes

    def features(self, hyper: Hyperparameters, x: Tensor, width: int, draw: Draw) -> Tensor:
        # Centres are drawn in units of √g, and their norms taken, without a second such matrix.
        g = hyper["width_variance"]
        centers, points = draw(hyper["center_variance"] / g, width, x.shape[-2]), x * g.rsqrt()
        cc = centers.norm(dim=-1, keepdim=True).square()
        xx = points.square().sum(-2, keepdim=True)
        return (centers @ points - (cc + xx) / 2).clamp_max(0).exp()

    def typical(self, x: Tensor) -> dict[str, Tensor]:
        squares = mean_squares(x)
        return {"width_variance": len(x) * squares, "center_variance": squares.mean()}
