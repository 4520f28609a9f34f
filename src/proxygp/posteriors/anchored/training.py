"""Fit an ensemble to convergence, by L-BFGS with a Gauss–Newton preconditioner where it pays."""

import torch
from torch import Tensor

from proxygp.posteriors.anchored.ensemble import AnchoredEnsemble
from proxygp.posteriors.anchored.lbfgs import BatchedLBFGS

ROUND = 50
_CURVATURE_ROWS = 400
_STIFFNESS = 5e4
_MAX_SIZE = 1500
_MAX_ENTRIES = 5e7
_DAMPING = 0.5


def train(
    ensemble: AnchoredEnsemble,
    x: Tensor,
    y: Tensor,
    *,
    max_steps: int,
    tolerance: float,
    mask: Tensor | None = None,
) -> int:
    """Continue from the present weights, and return the number of steps taken.

    Stops when a round of steps lowers the losses, on average, by less than the fraction
    `tolerance`. `y` and `mask` are as in `AnchoredEnsemble.objective`.
    """
    optimiser = BatchedLBFGS(ensemble.objective(x, y, mask), ensemble.weights.flatten(0, 1))
    precondition = _is_stiff(ensemble, y)
    steps = 0
    while steps < max_steps:
        if precondition:
            optimiser.restart(_inverse_curvature(ensemble, optimiser, x, steps // ROUND))
        before = optimiser.cost
        for _ in range(min(ROUND, max_steps - steps)):
            optimiser.step()
            steps += 1
        if (1 - optimiser.cost / before).mean() < tolerance:
            break
    ensemble.weights.copy_(optimiser.point.view_as(ensemble.weights))
    return steps


def _is_stiff(ensemble: AnchoredEnsemble, y: Tensor) -> bool:
    """Many or clean rows outweigh the prior by so much that plain L-BFGS crawls."""
    size = ensemble.anchors.shape[-1]
    affordable = size <= _MAX_SIZE and ensemble.anchors.numel() * size <= _MAX_ENTRIES
    signal_to_noise = y.to(ensemble.noise).square().sum(-1) / ensemble.noise
    return affordable and bool(signal_to_noise.max() > _STIFFNESS)


def _inverse_curvature(
    ensemble: AnchoredEnsemble, optimiser: BatchedLBFGS, x: Tensor, round_: int
) -> Tensor:
    """The inverse of each loss's damped Gauss–Newton matrix, estimated from a sample of rows."""
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(round_))
    sample = x[order[:_CURVATURE_ROWS]]
    jacobian = ensemble.jacobian(sample, optimiser.point)
    jacobian *= (len(x) / len(sample) / ensemble.noise).sqrt()[..., None, None]
    jacobian = jacobian.flatten(0, 1)
    curvature = jacobian.mT @ jacobian
    diagonal = curvature.diagonal(dim1=-2, dim2=-1)
    trace = diagonal.sum(-1)
    # The prior adds 1. The second term stands for the curvature that Gauss–Newton leaves out,
    # which grows with the residuals; the third outweighs float32's rounding.
    neglected = (optimiser.cost.to(trace) / len(x) * trace).sqrt()
    diagonal += (1 + _DAMPING * neglected + 2e-7 * trace)[:, None]
    factor, failed = torch.linalg.cholesky_ex(curvature)
    if failed.any():
        factor[failed > 0] = torch.diag_embed(diagonal[failed > 0].sqrt())
    return torch.cholesky_inverse(factor).mT.div_(2)
