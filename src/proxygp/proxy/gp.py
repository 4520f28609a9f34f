"""The exact GP that shares a network's prior."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import gpytorch
import torch
from linear_operator.utils.errors import NanError, NotPSDError
from torch import Tensor

from proxygp.priors.architecture import Architecture

_PREDICTION_ROWS = 2048


@dataclass(frozen=True)
class Prior:
    """One output's hyperparameters and observation noise."""

    values: dict[str, Tensor]
    noise: float


class ProxyGP(gpytorch.models.ExactGP):
    """A zero-mean GP on float64 inputs `[rows, inputs]` and targets `[rows]`."""

    def __init__(self, architecture: Architecture, prior: Prior, x: Tensor, y: Tensor) -> None:
        # GPyTorch's default floor of 1e-4 is in the targets' units; tuning has a relative one.
        positive = gpytorch.constraints.Positive(torch.exp, torch.log)
        likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=positive)
        super().__init__(x, y, likelihood)
        self.kernel = architecture.kernel(values=prior.values)
        self.to(x)
        self.likelihood.noise = x.new_tensor(prior.noise)

    def forward(self, x: Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    def log_marginal_likelihood(self) -> float:
        """The total over all rows, without hyperprior terms; −∞ where the kernel overflows."""
        with _exact():
            marginal = self.likelihood(self.forward(self.train_inputs[0]))
            try:
                return float(marginal.log_prob(self.train_targets))
            except (NanError, NotPSDError):
                return -math.inf

    def predict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior mean, and a standard deviation that includes the noise."""
        self.eval()
        means, variances = [], []
        with _exact():
            for block in x.split(_PREDICTION_ROWS):
                posterior = self.likelihood(self(block))
                means.append(posterior.mean)
                variances.append(posterior.variance)
        return torch.cat(means), torch.cat(variances).sqrt()


@contextmanager
def _exact() -> Iterator[None]:
    """Above 800 rows GPyTorch would otherwise switch to stochastic estimates."""
    with (
        torch.no_grad(),
        gpytorch.settings.fast_computations(False, False, False),
        gpytorch.settings.debug(False),
        gpytorch.settings.min_variance(double_value=0.0),
    ):
        yield
