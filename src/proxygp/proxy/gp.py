"""The exact GP that shares a network's prior, and its log marginal likelihood."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.errors import InputError
from proxygp.memory import require_memory
from proxygp.priors.architecture import Architecture, Values
from proxygp.rows import Moments

_MATRICES, _MATRICES_PER_UNIT = 20, 4
OVERFLOW = (
    "The kernel overflows on these data. Standardise them, or use a shallower "
    "architecture or smaller variances."
)
_PREDICTION_ROWS = 2048
_BLOCK_PAIRS = 2**16
_JITTERS = (0.0, 1e-12, 1e-10, 1e-8, 1e-6)  # as shares of each row's prior variance


class Evidence(NamedTuple):
    nats: Tensor  # [...], and −∞ where the covariance overflows or is not positive definite
    factor: Tensor  # the lower Cholesky factor of the noisy covariance
    alpha: Tensor  # [..., rows]: its inverse times the targets


def evidence(covariance: Tensor, noise: Tensor, y: Tensor) -> Evidence:
    """Of `y`, `[..., rows]`, with a `noise` variance for each row. It overwrites `covariance`."""
    covariance.diagonal(0, -2, -1).add_(noise)
    # The transpose is the same matrix, already in LAPACK's order.
    factor, failed = torch.linalg.cholesky_ex(covariance.mT)
    white = torch.linalg.solve_triangular(factor, y[..., None], upper=False)
    alpha = torch.linalg.solve_triangular(factor.mT, white, upper=True)[..., 0]
    cost = white.square().sum((-2, -1)) / 2 + factor.diagonal(0, -2, -1).log().sum(-1)
    nats = -cost - y.shape[-1] / 2 * math.log(2 * math.pi)
    return Evidence(nats.where((failed == 0) & nats.isfinite(), -math.inf), factor, alpha)


def evidence_with_slopes(
    architecture: Architecture, values: Values, x: Tensor, noise: Tensor, y: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """A batch of evidences, with gradients and curvatures in the logs of `values` and the noise.

    The curvature is the average information of Gilmour, Thompson and Cullis (1995): it needs no
    second derivative, is never indefinite, and approaches the negative Hessian near an optimum.
    """
    covariance, slopes = architecture.with_slopes(values, x)
    nats, factor, alpha = evidence(covariance, noise, y)
    if (failed := nats.isinf()).any():
        factor[failed] = torch.eye(y.shape[-1]).to(factor)
    inverse, row = torch.cholesky_inverse(factor).mT, alpha[:, None]

    def by_parameter(parts: dict[str, Tensor], by_noise: Tensor) -> Tensor:
        return torch.cat([*(parts[key] for key in values), by_noise[:, None]], -2)

    moves = by_parameter(slopes(None, row), noise * alpha)
    traces = by_parameter(slopes(inverse, torch.ones_like(row)), noise * inverse.diagonal(0, 1, 2))
    return nats, (moves * row - traces).sum(-1) / 2, moves @ inverse @ moves.mT / 2


def require_memory_to_tune(architecture: Architecture, x: Tensor, outputs: int = 1) -> None:
    """For inputs `[rows, inputs]`, and this many `outputs` that share their hyperparameters."""
    matrices = _MATRICES + _MATRICES_PER_UNIT * len(architecture.atoms) + len(architecture.terms)
    parameters = sum(len(setting.value) for setting in architecture.settings.values())
    joint = parameters + (outputs - 1) * (len(architecture.terms) + 2)
    curvatures = (outputs - 1) * parameters**2 + 8 * joint**2
    together = f" for {outputs:,} outputs at once" if outputs > 1 else ""
    require_memory(
        8 * (matrices * len(x) ** 2 + curvatures + 8 * parameters * len(x)),
        f"Tuning {parameters:,} hyperparameters on {len(x):,} rows{together}",
        "Lower tune_rows (prior.rows), use fewer units, or turn ard off.",
        x.device,
    )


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
