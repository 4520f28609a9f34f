"""The anchored ensemble as a posterior."""

from collections.abc import Sequence

import torch
from torch import Tensor

from proxygp.errors import InputError
from proxygp.posteriors.anchored.lbfgs import HISTORY
from proxygp.posteriors.anchored.loss import Loss
from proxygp.posteriors.anchored.training import train_on_all_rows, train_on_minibatches
from proxygp.posteriors.ensembles import Networks, minibatch
from proxygp.posteriors.ensembles.ensemble import FLOAT32_LIMIT, OVERFLOW, Ensemble, Layout
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.proxy.hyperpriors import target_variance
from proxygp.rows import Rows
from proxygp.settings import Settings


class Anchored(Ensemble):
    """Each member is drawn towards its own draw from the prior."""

    name = "anchored"
    takes_modules = True

    def __init__(self, settings: Settings, architecture: Architecture, outputs: int) -> None:
        if settings.shared:
            layout = Layout(architecture, groups=1, heads=outputs, copies=minibatch.COPIES)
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
