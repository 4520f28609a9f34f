"""Fit an ensemble to convergence, by L-BFGS with a Gauss–Newton preconditioner where it pays."""

import torch
from torch import Tensor

from proxygp.posteriors.anchored.descent import descent
from proxygp.posteriors.anchored.loss import Loss

ROUND = 50
_CURVATURE_ROWS = 400
_STIFFNESS = 5e4
_MAX_SIZE = 1500
_MAX_ENTRIES = 2e6


def train(loss: Loss, start: Tensor, *, max_steps: int, tolerance: float) -> tuple[Tensor, int]:
    """The weights, which are NaN where the loss overflows, and the number of steps taken.

    Stops when a round of steps lowers the losses, on average, by less than the fraction
    `tolerance`.
    """
    optimiser, steps = descent(loss, start, _is_stiff(loss)), 0
    while steps < max_steps:
        generator = torch.Generator().manual_seed(steps // ROUND)
        sample = torch.randperm(len(loss.x), generator=generator)[:_CURVATURE_ROWS]
        before, length = optimiser.cost(), min(ROUND, max_steps - steps)
        optimiser.run(length, sample)
        steps += length
        if not (1 - optimiser.cost() / before).mean() >= tolerance:
            break
    finite = optimiser.cost().isfinite().view(*start.shape[:2], 1)
    return optimiser.weights().where(finite, torch.nan), steps


def _is_stiff(loss: Loss) -> Tensor:
    """For each output. Many or clean rows outweigh the prior by so much that L-BFGS crawls."""
    size, rows = loss.networks.size, len(loss.x)
    # A sample of the rows tells too little about the curvature of a large network.
    pays = size <= _MAX_SIZE or (rows <= _CURVATURE_ROWS and rows * size <= _MAX_ENTRIES)
    signal_to_noise = torch.linalg.vecdot(loss.y.square(), loss.trust).amax(1)
    return (signal_to_noise > _STIFFNESS) & pays
