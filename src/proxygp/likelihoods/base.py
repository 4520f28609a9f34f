"""What a likelihood provides.

A posterior does Gaussian regression with a weight for each row. A likelihood fits into that in
three places: it maps targets to the latent scale that is regressed on, it weighs the rows, and it
turns latent moments into a distribution of the target.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

import scipy
import torch
from torch import Tensor

from proxygp.likelihoods.calibration import calibrate
from proxygp.rows import Moments

LIKELIHOODS: dict[str, type["Likelihood"]] = {}

Distribution = Any
"""A frozen SciPy distribution, with one entry for each row."""


@dataclass(frozen=True)
class Likelihood:
    """Of one target. `x` is scaled inputs, `y` is in the target's units, and moments are latent."""

    name: ClassVar[str]
    needs: ClassVar[str] = "finite targets"
    # Nats that `likelihood=auto` grants it, so that a simpler or more specific one wins a tie.
    head_start: ClassVar[float] = 0.0

    spread: float = 1.0  # multiplies the posterior's variance
    noise: float = 1.0  # multiplies its noise

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            LIKELIHOODS[cls.name] = cls

    @staticmethod
    def admits(y: Tensor) -> Tensor:
        """Which of the targets it can describe."""
        return y.isfinite()

    @staticmethod
    def suits(y: Tensor) -> bool:
        """Whether `likelihood=auto` should try it on these targets, which it admits."""
        return True

    @staticmethod
    def latent(y: Tensor) -> Tensor:
        return y

    @classmethod
    def transform(cls) -> str | None:
        """Names the latent scale, unless that is the target's own."""
        return None if cls.latent is Likelihood.latent else cls.name

    @classmethod
    def weighs(cls) -> bool:
        return cls.weights is not Likelihood.weights

    def expected(self, latent: Tensor, noise: Tensor) -> Tensor:
        """The target's mean where the function has this value."""
        return latent

    def fitted(self, x: Tensor, y: Tensor, held_out: Moments) -> Self:
        """With parameters that suit rows which the posterior had not seen."""
        residuals = self.latent(y) - held_out.mean
        spread, noise = calibrate(residuals, held_out.variance, held_out.noise)
        return replace(self, spread=spread, noise=noise)

    def parameters(self) -> float:
        """How many numbers `fitted` chose, in effect."""
        return 2

    def weights(self, x: Tensor, y: Tensor, held_out: Moments) -> Tensor:
        """How far to trust each row, relative to the others."""
        return torch.ones_like(y)

    def calibrated(self, x: Tensor, moments: Moments) -> Moments:
        return Moments(moments.mean, self.spread * moments.variance, self.noise * moments.noise)

    def distribution(self, calibrated: Moments) -> Distribution:
        return scipy.stats.norm(*location_and_scale(calibrated))

    def widened(self, factor: float) -> Self:
        return replace(self, spread=factor * self.spread, noise=factor * self.noise)

    def uncalibrated(self) -> Self:
        """At the posterior's own spread and noise, with any shape that was learned."""
        return replace(self, spread=1.0, noise=1.0)

    def state(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Likelihood":
        return LIKELIHOODS[state["name"]](**{k: v for k, v in state.items() if k != "name"})


def location_and_scale(moments: Moments) -> tuple[Any, Any]:
    variance = (moments.variance + moments.noise).clamp_min(torch.finfo(torch.float64).tiny)
    return moments.mean.numpy(), variance.sqrt().numpy()


def log_density(distribution: Distribution, y: Tensor) -> Tensor:
    """Or the log probability, where the distribution is of whole numbers."""
    discrete = hasattr(distribution, "logpmf")
    return torch.as_tensor((distribution.logpmf if discrete else distribution.logpdf)(y.numpy()))
