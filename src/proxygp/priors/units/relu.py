"""Rectified units."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.priors.options import Options
from proxygp.priors.units.layered import LayeredUnit


class Relu(LayeredUnit):
    """E[φφ'] = (n sin θ + (π − θ) k_ab) / 2π, where n = √(k_aa k_bb) and cos θ = k_ab / n."""

    name = "relu"

    def activation(self, z: Tensor) -> Tensor:
        return z.relu()

    def expectation(self, aa: Tensor, bb: Tensor, ab: Tensor) -> Tensor:
        norm = aa.sqrt() * bb.sqrt()
        # The formula is stationary in θ, so θ shapes only the second derivatives. It is held
        # fixed at coincident points, where acos has an infinite slope.
        cosine = ab / norm
        limit = 1 - 4 * torch.finfo(cosine.dtype).eps
        angle = cosine.clamp(-limit, limit).acos()
        return (norm * angle.sin() + (math.pi - angle) * ab) / (2 * math.pi)

    def partials(self, k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        variance = k.diagonal(0, -2, -1)[..., None]
        norm = variance.sqrt() * variance.mT.sqrt()
        cosine = (k / norm).clamp_(-1, 1)
        sine = torch.addcmul(k.new_ones(()), cosine, cosine, value=-1).sqrt_()
        by_ab = cosine.neg_().acos_().div_(2 * math.pi)
        across = sine.mul_(norm).div_(2 * math.pi)
        return torch.addcmul(across, by_ab, k), across.div_(2 * variance), by_ab


class LeakyRelu(Relu):
    """E[φφ'] = (1 − slope)² × the ReLU's + slope × k_ab."""

    name = "leaky_relu"

    def __init__(self, options: Options, inputs: int) -> None:
        super().__init__(options, inputs)
        self.slope = options.number("slope", 0.2, 0, 1)

    def activation(self, z: Tensor) -> Tensor:
        return functional.leaky_relu(z, self.slope)

    def expectation(self, aa: Tensor, bb: Tensor, ab: Tensor) -> Tensor:
        return (1 - self.slope) ** 2 * super().expectation(aa, bb, ab) + self.slope * ab

    def partials(self, k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        value, by_aa, by_ab = ((1 - self.slope) ** 2 * part for part in super().partials(k))
        return value + self.slope * k, by_aa, by_ab + self.slope
