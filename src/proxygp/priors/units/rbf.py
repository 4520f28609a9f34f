"""The radial basis function unit."""

import torch
from torch import Tensor

from proxygp.priors.options import Options
from proxygp.priors.units.base import Draw, Hyperparameters, Unit, inner_products, mean_squares


class Rbf(Unit):
    """φ = exp(−‖x − c‖² / 2g) with c ~ N(0, u). For each input, E[φφ'] has the factor

    √(g / (g + 2u)) exp(−(a² + b²) / 2(2u + g)) exp(−(a − b)² / 2(2g + g²/u)).
    """

    name = "rbf"

    def __init__(self, options: Options, inputs: int) -> None:
        options.hyperparameter("width_variance", inputs)
        options.hyperparameter("center_variance")

    def covariance(self, hyper: Hyperparameters, a: Tensor, b: Tensor, diag: bool) -> Tensor:
        g = hyper["width_variance"] * torch.ones_like(a[..., :1])
        u = hyper["center_variance"]
        height = (g / (g + 2 * u)).log().sum(-2, keepdim=True)
        envelope, length = (2 * u + g).rsqrt(), (2 * g + g.square() / u).rsqrt()
        a_far, b_far, _ = inner_products(a * envelope, b * envelope, diag)
        aa, bb, ab = inner_products(a * length, b * length, diag)
        return ((height - a_far - b_far - (aa + bb - 2 * ab).clamp_min(0)) / 2).exp()

    def features(self, hyper: Hyperparameters, x: Tensor, width: int, draw: Draw) -> Tensor:
        scale = hyper["width_variance"].rsqrt()
        centers = draw(hyper["center_variance"], width, x.shape[-2]).mT
        cc, xx, cx = inner_products(centers * scale, x * scale, diag=False)
        return (cx - (cc + xx) / 2).clamp_max(0).exp()

    def typical(self, x: Tensor) -> dict[str, Tensor]:
        squares = mean_squares(x)
        return {"width_variance": len(x) * squares, "center_variance": squares.mean()}
