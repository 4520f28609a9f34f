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
