"""The anchored ensemble as a posterior.

Preconditioned L-BFGS trains it by default: in equal time, that gets far lower than Adam does.
"""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from proxygp.errors import InputError
from proxygp.posteriors.anchored.descent import Loss, descent
from proxygp.posteriors.anchored.lbfgs import HISTORY
from proxygp.posteriors.ensembles import adam
from proxygp.posteriors.ensembles.adam import Problem
from proxygp.posteriors.ensembles.batch import Networks
from proxygp.posteriors.ensembles.ensemble import FLOAT32_LIMIT, OVERFLOW, Ensemble, Layout
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.proxy.hyperpriors import target_variance
from proxygp.rows import Rows
from proxygp.settings import Settings

ROUND = 50
_CURVATURE_ROWS = 400
_STIFFNESS = 5e4
_CHEAP_SIZE = 600
_MAX_SIZE = 1500
_MAX_ENTRIES = 2e6


class Anchored(Ensemble):
    """Each member is drawn towards its own draw from the prior."""

    name = "anchored"
    takes_modules = True

    def __init__(self, settings: Settings, architecture: Architecture, outputs: int) -> None:
        if settings.shared:
            layout = Layout(architecture, groups=1, heads=outputs, copies=adam.COPIES)
        else:
            layout = Layout(architecture, groups=outputs, heads=1, copies=2 * HISTORY + 10)
        super().__init__(settings, architecture, outputs, layout)
        self._minimise = train_on_minibatches if settings.shared else train_on_all_rows

    def _head_priors(self, priors: Sequence[Prior]) -> Sequence[Prior]:
        return priors

    def _train(
        self, networks: Networks, start: Tensor, rows: Rows, priors: Sequence[Prior], seen: Tensor
    ) -> tuple[Tensor, int]:
        # Rounded to zero, the rows' trust would leave the networks at their anchors.
        if not all(1 / FLOAT32_LIMIT < prior.noise < FLOAT32_LIMIT for prior in priors):
            raise InputError(OVERFLOW)
        anchors = self.anchors.repeat(1, len(seen) // self.settings.members, 1).to(start)
        noises = _evened(_noises(priors), rows) if self.settings.shared else _noises(priors)
        trust = (rows.weights.mT / noises).to(start)[:, None] * seen.to(start.device)
        y = rows.y.mT[:, None].to(start).expand_as(trust)
        loss = Loss(networks, anchors, rows.x.to(start), y, trust)
        return self._minimise(loss, start, self.settings)

    def _noise(self, heads: Tensor, priors: Sequence[Prior]) -> Tensor:
        return _noises(priors).expand(-1, heads.shape[-1])


def _noises(priors: Sequence[Prior]) -> Tensor:
    return torch.tensor([[prior.noise] for prior in priors], dtype=torch.float64)


def _evened(noises: Tensor, rows: Rows) -> Tensor:
    """Each output's share of noise, moved halfway in its log to that of a typical output.

    A trunk has only so many units, and the cleanest outputs would otherwise take them all.
    """
    columns = zip(rows.y.mT, rows.weights.mT, strict=True)
    shares = (noises / noises.new_tensor([[target_variance(*own)] for own in columns])).log()
    return noises * ((shares.mean() - shares) / 2).exp()


def train_on_minibatches(loss: Loss, start: Tensor, settings: Settings) -> tuple[Tensor, int]:
    """By Adam, for a trunk that all outputs share."""
    problem = Problem(loss.networks, loss.x, loss.y[:, 0], loss.trust, loss.anchors)
    rounds = adam.train(problem, start, steps=settings.max_steps, seed=settings.seed)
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
