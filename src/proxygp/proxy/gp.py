"""The exact GP that shares a network's prior."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from proxygp.errors import InputError
from proxygp.memory import require_memory
from proxygp.priors.architecture import Architecture
from proxygp.proxy.evidence import evidence
from proxygp.rows import Moments

OVERFLOW = (
    "The kernel overflows on these data. Standardise them, or use a shallower "
    "architecture or smaller variances."
)
_PREDICTION_ROWS = 2048
_BLOCK_PAIRS = 2**16
_JITTERS = (0.0, 1e-12, 1e-10, 1e-8, 1e-6)  # as shares of each row's prior variance


@dataclass(frozen=True)
class Prior:
    """One output's hyperparameters and observation noise."""

    values: dict[str, Tensor]
    noise: float


class ProxyGP:
    """A zero-mean GP on float64 inputs `[rows, inputs]` and targets `[rows]`.

    A row's noise variance is divided by its weight. Every moment is `[rows]`.
    """

    def __init__(
        self,
        architecture: Architecture,
        prior: Prior,
        x: Tensor,
        y: Tensor,
        weights: Tensor | None = None,
    ) -> None:
        work, fix = f"The exact proxy GP on {len(x):,} rows", "Use fewer rows, or posterior=gp."
        require_memory(3 * 8 * len(x) ** 2, work, fix, x.device)
        self.architecture, self.prior, self.x, self.y = architecture, prior, x, y
        self._values = {key: value.detach().to(x) for key, value in prior.values.items()}
        self._noise = prior.noise / (torch.ones_like(y) if weights is None else weights)
        for jitter in _JITTERS:
            covariance = self._covariance_with(x)
            noise = self._noise + jitter * covariance.diagonal()
            self._evidence = evidence(covariance, noise, y)
            if self._evidence.nats.isfinite() or not noise.isfinite().all():
                break

    def log_marginal_likelihood(self) -> float:
        """The total over all rows, without hyperprior terms; −∞ where the kernel overflows."""
        return float(self._evidence.nats)

    def moments(self, x: Tensor) -> Moments:
        means, variances = [], []
        for block in x.split(_PREDICTION_ROWS):
            cross = self._covariance_with(block)
            explained = torch.linalg.solve_triangular(self._factor, cross.mT, upper=False)
            prior = self.architecture.covariance(self._values, block, block, diag=True)
            means.append(cross @ self._evidence.alpha)
            variances.append(prior - explained.square().sum(0))
        return self._moments(torch.cat(means), torch.cat(variances))

    def leave_one_out(self) -> Moments:
        """At each training row, from the other rows."""
        variance = 1 / torch.cholesky_inverse(self._factor).diagonal()
        return self._moments(self.y - self._evidence.alpha * variance, variance - self._noise)

    def predict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior mean, and a standard deviation that includes the noise."""
        mean, variance, noise = self.moments(x)
        return mean, (variance + noise).sqrt()

    @cached_property
    def _factor(self) -> Tensor:
        if self._evidence.nats.isinf():
            raise InputError(OVERFLOW)
        return self._evidence.factor

    def _moments(self, mean: Tensor, variance: Tensor) -> Moments:
        return Moments(mean, variance.clamp_min(0), torch.full_like(mean, self.prior.noise))

    def _covariance_with(self, x: Tensor) -> Tensor:
        """`[len(x), training rows]`, in blocks that stay in cache."""
        result, step = x.new_empty(len(x), len(self.x)), max(32, _BLOCK_PAIRS // len(self.x))
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            result[rows] = self.architecture.covariance(self._values, x[rows], self.x)
        return result
