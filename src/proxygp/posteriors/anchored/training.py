"""The two ways to minimise the anchored loss. Each gives the weights and the steps taken.

Preconditioned L-BFGS is the default: in equal time, it gets far lower than plain L-BFGS or Adam.
"""

from collections import deque

import torch
from torch import Tensor

from proxygp.posteriors.anchored.descent import descent
from proxygp.posteriors.anchored.loss import Loss
from proxygp.posteriors.ensembles import minibatch
from proxygp.posteriors.ensembles.adam import Problem
from proxygp.settings import Settings

ROUND = 50
_CURVATURE_ROWS = 400
_STIFFNESS = 5e4
_CHEAP_SIZE = 600
_MAX_SIZE = 1500
_MAX_ENTRIES = 2e6


def train_on_minibatches(loss: Loss, start: Tensor, settings: Settings) -> tuple[Tensor, int]:
    """By Adam, for a trunk that all outputs share."""
    problem = Problem(loss.networks, loss.x, loss.y[:, 0], loss.trust, loss.anchors)
    rounds = minibatch.train(problem, start, steps=settings.max_steps, seed=settings.seed)
    return deque(rounds, maxlen=1)[0], settings.max_steps


def train_on_all_rows(loss: Loss, start: Tensor, settings: Settings) -> tuple[Tensor, int]:
    """By L-BFGS, with a Gauss–Newton preconditioner where it pays.

    Stops when a round of steps lowers the losses, on average, by less than the tolerance.
    """
    max_steps, tolerance = settings.max_steps, settings.tolerance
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
    # A preconditioned step costs more, against a plain one, the larger the network.
    return (signal_to_noise > _STIFFNESS * max(1, size / _CHEAP_SIZE) ** 2) & pays
