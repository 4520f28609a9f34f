"""The anchored ensemble as a posterior."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from proxygp.errors import InputError, SettingError
from proxygp.posteriors.anchored.ensemble import AnchoredEnsemble
from proxygp.posteriors.anchored.linearised import Linearised
from proxygp.posteriors.anchored.paths import NetworkPaths
from proxygp.posteriors.anchored.training import train
from proxygp.posteriors.base import Paths, Posterior
from proxygp.posteriors.members import member_variance, mixing
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.rows import Moments, Rows
from proxygp.runtime import stream
from proxygp.settings import Settings

MAX_WEIGHTS = 10**7


class Anchored(Posterior):
    name = "anchored"
    ensemble: AnchoredEnsemble
    _linearised: Linearised | None

    def __init__(self, settings: Settings, architecture: Architecture, outputs: int) -> None:
        super().__init__(settings, architecture, outputs)
        width, members = settings.width, settings.members
        size = members * sum(rows * columns for rows, columns in architecture.weight_shapes(width))
        if size > MAX_WEIGHTS:
            raise SettingError(
                "width",
                f" {width} with {members} members makes {size:,} weights per output, and the "
                f"limit is {MAX_WEIGHTS:,}. Lower either, or the depth.",
            )
        self._anchors = AnchoredEnsemble.draw_anchors(
            architecture, width, outputs, members, stream(settings.seed, "anchors")
        )
        self._weights = self._anchors
        self._fold_weights: Tensor | None = None

    def condition(self, rows: Rows, priors: Sequence[Prior]) -> None:
        ensemble = self._networks(priors, self._weights)
        self.steps = self._train(ensemble, rows, rows.weights.mT[:, None])
        self._adopt(ensemble, rows)

    def held_out(self, rows: Rows, priors: Sequence[Prior], folds: Tensor) -> Moments:
        """Trains a copy of the ensemble without each fold, all in one batch."""
        members, count = self.settings.members, int(folds.max()) + 1
        start = self._anchors.repeat(1, count, 1)
        if self._fold_weights is not None:
            known = min(start.shape[1], self._fold_weights.shape[1])
            start[:, :known] = self._fold_weights[:, :known]
        copies = self._networks(priors, start)
        seen = folds != torch.arange(count).repeat_interleave(members)[:, None]
        self._train(copies, rows, rows.weights.mT[:, None] * seen)
        self._fold_weights = copies.weights.data.cpu()

        held = folds >= 0
        draws = copies.predict(rows.x[held]).cpu().double().unflatten(1, (count, members))
        return _moments(draws.take_along_dim(folds[held][None, None, None], 1)[:, 0], copies)

    def moments(self, x: Tensor) -> Moments:
        return _moments(self.ensemble.predict(x).cpu().double(), self.ensemble)

    def covariance(self, x: Tensor) -> Tensor:
        """Five members span four directions, so correlations come from their gradients instead."""
        flat = x.flatten(0, -2)
        factors = self._factors(flat)
        if self.settings.members > 1:
            sizes = self.moments(flat).variance.mT[..., None].clamp_min(1e-30).sqrt()
            factors = factors * sizes / factors.norm(dim=-1, keepdim=True).clamp_min(1e-30)
        factors = factors.unflatten(1, x.shape[:-1]).movedim(0, -3)
        return factors @ factors.mT

    def design_covariance(self, x: Tensor) -> Tensor:
        """A few members' variance is too noisy to rank candidates by, so it is not matched."""
        factors = self._factors(x)
        return factors @ factors.mT

    def paths(self, count: int, spread: Tensor, seed: int | None = None) -> Paths:
        return NetworkPaths(self.ensemble, mixing(self.settings.members, count, spread, seed))

    def state(self) -> dict[str, Any]:
        weights = self._weights.clone()
        return {"anchors": self._anchors, "weights": weights, "fold_weights": self._fold_weights}

    def restore(self, state: dict[str, Any], rows: Rows, priors: Sequence[Prior]) -> None:
        self._anchors, self._fold_weights = state["anchors"], state["fold_weights"]
        self._adopt(self._networks(priors, state["weights"]), rows)

    def _factors(self, x: Tensor) -> Tensor:
        if self._linearised is None:
            self._linearised = Linearised(self.ensemble, self._rows, self.settings.seed)
        return self._linearised.factors(x)

    def _adopt(self, ensemble: AnchoredEnsemble, rows: Rows) -> None:
        self.ensemble, self._weights, self._rows = ensemble, ensemble.weights.data.cpu(), rows
        self._linearised = None

    def _networks(self, priors: Sequence[Prior], weights: Tensor) -> AnchoredEnsemble:
        settings = self.settings
        anchors = self._anchors.repeat(1, weights.shape[1] // settings.members, 1).to(self.device)
        ensemble = AnchoredEnsemble(
            self.architecture, priors, settings.width, anchors, settings.compiled
        )
        ensemble.weights.copy_(weights)
        return ensemble

    def _train(self, ensemble: AnchoredEnsemble, rows: Rows, mask: Tensor) -> int:
        x, y, settings = rows.x, rows.y.mT[:, None], self.settings
        steps = train(
            ensemble, x, y, max_steps=settings.max_steps, tolerance=settings.tolerance, mask=mask
        )
        if not ensemble.objective(x, y)(ensemble.weights)[0].isfinite().all():
            raise InputError(
                "The networks overflow on these data. Standardise them, or use a shallower "
                "architecture or smaller variances."
            )
        return steps


def _moments(draws: Tensor, ensemble: AnchoredEnsemble) -> Moments:
    """From `[outputs, members, rows]`."""
    mean = draws.mean(1).mT
    return Moments(mean, member_variance(draws, 1).mT, ensemble.noise.mT.to(mean).expand_as(mean))
