"""The log marginal likelihood of an exact GP, and its derivatives."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.memory import require_memory
from proxygp.priors.architecture import Architecture, Values

_MATRICES, _MATRICES_PER_UNIT = 20, 4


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
