"""Rectified units."""

import math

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
        # The formula is stationary in θ, so holding θ fixed gives the exact gradient
        # and avoids the infinite slope of acos at coincident points.
        angle = (ab / norm).detach().clamp(-1, 1).acos()
        return (norm * angle.sin() + (math.pi - angle) * ab) / (2 * math.pi)


class LeakyRelu(Relu):
    """E[φφ'] = (1 − slope)² × the ReLU's + slope × k_ab."""

    name = "leaky_relu"

    def __init__(self, options: Options, inputs: int) -> None:
        super().__init__(options, inputs)
        self.slope = options.fraction("slope", 0.2)

    def activation(self, z: Tensor) -> Tensor:
        return functional.leaky_relu(z, self.slope)

    def expectation(self, aa: Tensor, bb: Tensor, ab: Tensor) -> Tensor:
        return (1 - self.slope) ** 2 * super().expectation(aa, bb, ab) + self.slope * ab
