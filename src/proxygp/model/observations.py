"""The rows that a model has been given, and the form in which its posterior sees them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from proxygp.likelihoods import Likelihood
from proxygp.model.scaling import Scaler
from proxygp.rows import Rows


class Observations:
    x_scaler: Scaler
    y_scaler: Scaler  # of the targets on their likelihoods' latent scales

    def __init__(self, inputs: Sequence[str], targets: Sequence[str]) -> None:
        self.inputs, self.targets = list(inputs), list(targets)
        self.likelihoods: list[Likelihood] = []
        self.x, self.y = (torch.empty(0, len(names)).double() for names in (inputs, targets))
        self.weights: Tensor | None = None  # the caller's, [rows]
        self.groups: Tensor | None = None
        self.trust = torch.ones_like(self.y)  # the likelihoods' weights

    def latent_y(self) -> Tensor:
        columns = zip(self.likelihoods, self.y.mT, strict=True)
        return torch.stack([likelihood.latent(y) for likelihood, y in columns], 1)

    def scaled_rows(self) -> Rows:
        """All rows so far, as the posterior sees them."""
        rows = self._latent_rows()
        y = self.y_scaler.apply(rows.y) * self.y_scaler.varies(rows.y)
        return rows._replace(x=self.x_scaler.apply(rows.x), y=y)

    def given_rows(self) -> Rows:
        """With scaled inputs, and targets and weights as the caller gave them."""
        return self._raw_rows()._replace(x=self.x_scaler.apply(self.x))

    def _append(self, x: Tensor, y: Tensor, weights: Tensor | None, groups: Tensor | None) -> None:
        known, added = len(self.x), len(x)
        if weights is not None or self.weights is not None:
            old = x.new_ones(known) if self.weights is None else self.weights
            self.weights = torch.cat([old, x.new_ones(added) if weights is None else weights])
        if groups is not None or self.groups is not None:
            alone = -1 - torch.arange(known + added)
            old = alone[:known] if self.groups is None else self.groups
            self.groups = torch.cat([old, alone[known:] if groups is None else groups])
        self.x, self.y = torch.cat([self.x, x]), torch.cat([self.y, y])
        self.trust = torch.cat([self.trust, torch.ones_like(y)])

    def _raw_rows(self) -> Rows:
        return Rows.of(self.x, self.y, self.weights, self.groups)

    def _latent_rows(self) -> Rows:
        rows = self._raw_rows()
        return rows._replace(y=self.latent_y(), weights=rows.weights * self.trust)
