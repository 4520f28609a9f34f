"""The anchored loss."""

from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.posteriors.ensembles import Networks


class Loss(NamedTuple):
    """Member j's is Σ_i (y_i − f(x_i))² / σ²_ε + Σ_p (θ_p − anchor_jp)² / σ²_p.

    Weights and anchors are whitened. The tensors are float32, on the networks' device.
    """

    networks: Networks
    anchors: Tensor  # [groups, members, size]
    x: Tensor  # [rows, inputs]
    y: Tensor  # [outputs, members, rows]
    trust: Tensor  # like y: 1 / σ²_ε, or 0 for a row that the member must not see

    def with_gradient(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """The cost and gradient of each network with one head, at `[networks, size]`."""
        whitened = point.view_as(self.anchors)
        weights = self.networks.unwhitened(whitened).requires_grad_()
        drift = whitened - self.anchors
        cost, gradient = torch.linalg.vecdot(drift, drift).double(), torch.zeros_like(drift)
        with torch.enable_grad():
            for rows in self.networks.chunks(drift.shape[1], len(self.x)):
                residual = self.networks(self.x[rows].mT, weights) - self.y[..., rows]
                error = (residual.square() * self.trust[..., rows]).sum(-1)
                gradient += torch.autograd.grad(error.sum(), weights)[0]
                cost += error.detach()
        gradient = self.networks.unwhitened(gradient).add_(drift, alpha=2)
        return cost.flatten(), gradient.flatten(0, 1)
