"""Units of the form φ(w·x + b), stacked to any depth."""

from abc import abstractmethod
from statistics import fmean

from torch import Tensor

from proxygp.priors.options import Options
from proxygp.priors.units.base import Draw, Hyperparameters, Unit, inner_products, mean_squares

MAX_DEPTH = 256


class LayeredUnit(Unit):
    """The first layer's pre-activations have covariance k = σ²_b + Σ_d σ²_w,d a_d b_d.

    Each further layer has k' = σ²_b + σ²_hidden E[φφ'], plus k if it is residual.
    """

    def __init__(self, options: Options, inputs: int) -> None:
        weights = options.hyperparameter("weight_variance", inputs)
        options.hyperparameter("bias_variance")
        self.depth = options.integer("depth", 1, MAX_DEPTH)
        self.residual = options.flag("residual")
        if self.depth > 1:
            options.hyperparameter("hidden_weight_variance", default=fmean(weights.value))

    @abstractmethod
    def activation(self, z: Tensor) -> Tensor:
        """φ(z)."""

    @abstractmethod
    def expectation(self, aa: Tensor, bb: Tensor, ab: Tensor) -> Tensor:
        """E[φ(u) φ(v)] for centred Gaussians with variances `aa`, `bb` and covariance `ab`."""

    def covariance(self, hyper: Hyperparameters, a: Tensor, b: Tensor, diag: bool) -> Tensor:
        scale, bias = hyper["weight_variance"].sqrt(), hyper["bias_variance"]
        aa, bb, ab = (k + bias for k in inner_products(a * scale, b * scale, diag))
        for _ in range(self.depth - 1):
            aa, bb, ab = (
                bias + hyper["hidden_weight_variance"] * self.expectation(*k) + self.residual * k[2]
                for k in ((aa, aa, aa), (bb, bb, bb), (aa, bb, ab))
            )
        return self.expectation(aa, bb, ab)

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
