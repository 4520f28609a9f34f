"""The error-function unit."""

import math

import torch
from torch import Tensor

from proxygp.priors.units.layered import LayeredUnit


class Erf(LayeredUnit):
    """E[φφ'] = (2/π) asin(2 k_ab / √((1 + 2 k_aa)(1 + 2 k_bb)))."""

    name = "erf"

    def activation(self, z: Tensor) -> Tensor:
        return z.erf()

    def expectation(self, aa: Tensor, bb: Tensor, ab: Tensor) -> Tensor:
        sine = ab * (aa + 0.5).rsqrt() * (bb + 0.5).rsqrt()
        # Far from the origin the ratio rounds to 1, where asin has no finite slope.
        limit = 1 - torch.finfo(sine.dtype).eps
        return sine.clamp(-limit, limit).asin() * (2 / math.pi)

    def partials(self, k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        root = (k.diagonal(0, -2, -1)[..., None] + 0.5).rsqrt()
        limit = 1 - torch.finfo(k.dtype).eps
        sine = (k * root).mul_(root.mT).clamp_(-limit, limit)
        secant = torch.addcmul(k.new_ones(()), sine, sine, value=-1).rsqrt_()
        by_aa = (secant * sine).mul_(root.square() / -math.pi)
        by_ab = secant.mul_(root * (2 / math.pi)).mul_(root.mT)
        return sine.asin_().mul_(2 / math.pi), by_aa, by_ab
