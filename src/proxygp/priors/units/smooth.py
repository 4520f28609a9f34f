"""Smooth activations with no closed form, whose kernels come from quadrature."""

from torch import Tensor
from torch.nn import functional

from proxygp.priors.units.layered import LayeredUnit


class Tanh(LayeredUnit):
    def activation(self, z: Tensor) -> Tensor:
        return z.tanh()


class Silu(LayeredUnit):
    def activation(self, z: Tensor) -> Tensor:
        return functional.silu(z)
