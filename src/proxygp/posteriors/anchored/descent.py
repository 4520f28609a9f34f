"""The anchored loss, and rounds of L-BFGS on it: in plain PyTorch, or by `descent.cpp`.

The preconditioner is the damped Gauss–Newton matrix of each loss, estimated from a sample of rows.
"""

import ctypes
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.native.compiler import load_library
from proxygp.native.function import address, padded, struct
from proxygp.posteriors.anchored.lbfgs import BatchedLBFGS, Preconditioner
from proxygp.posteriors.ensembles.batch import Networks, trial_networks
from proxygp.runtime import native_threads

# The prior adds 1 to the diagonal. A second term stands for the curvature that Gauss–Newton leaves
# out, which grows with the residuals, and a third outweighs float32's rounding.
NEGLECTED_SHARE, ROUNDING_SHARE = 0.5, 2e-7
_SOURCE = Path(__file__).with_name("descent.cpp")
_MAX_PLAIN_ENTRIES = 5e7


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


def is_dual(rows: int, size: int) -> bool:
    """Whether it is cheaper to factorise JJᵀ than JᵀJ, and pay for two more products a step."""
    return rows < 0.6 * size


def inverse_curvature(loss: Loss, point: Tensor, cost: Tensor, sample: Tensor) -> Preconditioner:
    """Divides by 2(λI + JᵀJ). The dual form of its inverse is (I − Jᵀ(λI + JJᵀ)⁻¹J) / 2λ."""
    rows, dual = len(loss.x), is_dual(len(sample), point.shape[-1])
    jacobian = next(loss.networks.jacobians(loss.x[sample], point.view_as(loss.anchors)))
    jacobian *= (loss.trust[..., sample, None] * (rows / len(sample))).sqrt()
    jacobian = jacobian.flatten(0, 1)
    gram = jacobian @ jacobian.mT if dual else jacobian.mT @ jacobian
    diagonal = gram.diagonal(dim1=-2, dim2=-1)
    trace = diagonal.sum(-1, keepdim=True)
    neglected = (cost.to(trace)[:, None] / rows * trace).sqrt()
    damping = 1 + NEGLECTED_SHARE * neglected + ROUNDING_SHARE * trace
    diagonal += damping
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed.any():
        fallback = torch.diag_embed((trace + damping).sqrt().expand_as(diagonal))
        factor[failed > 0] = fallback[failed > 0]
    if not dual:
        inverse = torch.cholesky_inverse(factor).mT.div_(2)
        return lambda row: inverse.bmm(row.mT).mT
    basis, scale = torch.linalg.solve_triangular(factor, jacobian, upper=False), 0.5 / damping
    return lambda row: row.baddbmm(row.bmm(basis.mT), basis, alpha=-1).mul_(scale[..., None])


def descent(loss: Loss, start: Tensor, stiff: Tensor) -> "PlainDescent | CompiledDescent":
    """`stiff` says which outputs need a preconditioner."""
    description = loss.networks.description()
    if description and description.is_shallow and (library := load_library(_SOURCE, _trial)):
        return CompiledDescent(library, loss, start, stiff)
    return PlainDescent(loss, start, stiff)


def _trial() -> list[Tensor]:
    networks, start, x = trial_networks()
    y = x.mT[None]
    optimiser = descent(
        Loss(networks, start, x, y, torch.ones_like(y)), start, torch.tensor([True])
    )
    optimiser.run(2, torch.arange(len(x)))
    return [optimiser.cost(), optimiser.weights()]


class PlainDescent:
    """Serves every architecture and device, with all networks in one batch."""

    def __init__(self, loss: Loss, start: Tensor, stiff: Tensor) -> None:
        self._loss, self._stiff = loss, bool(stiff.any())
        self._optimiser = BatchedLBFGS(loss.with_gradient, start.flatten(0, 1))

    def run(self, steps: int, sample: Tensor) -> None:
        """The preconditioner, if there is one, is built anew from the rows in `sample`."""
        loss, optimiser = self._loss, self._optimiser
        if self._stiff and loss.anchors.numel() * len(sample) <= _MAX_PLAIN_ENTRIES:
            rows = sample.to(loss.x.device)
            optimiser.restart(inverse_curvature(loss, optimiser.point, self.cost(), rows))
        for _ in range(steps):
            optimiser.step()

    def cost(self) -> Tensor:
        return self._optimiser.cost

    def weights(self) -> Tensor:
        return self._optimiser.point.view_as(self._loss.anchors)


class CompiledDescent:
    """For one hidden layer, on the CPU. Its results do not depend on the number of threads."""

    def __init__(self, library: ctypes.CDLL, loss: Loss, start: Tensor, stiff: Tensor) -> None:
        outputs, members, self._size = start.shape
        block = library.block_size()
        self._library, self._loss, self._weights = library, loss, padded(start, block)
        self._costs = torch.empty(outputs * members, dtype=torch.float64)
        state = library.state_blocks(self._weights.shape[-1] // block) * block
        arrays = (
            padded(loss.networks.scales, block),
            padded(loss.anchors, block),
            padded(loss.x.mT, block).unflatten(-1, (-1, block)).transpose(0, 1).contiguous(),
            padded(loss.y, block),
            padded(loss.trust, block),
            self._weights,
            torch.empty(outputs * members, state, dtype=torch.float32),
            self._costs,
            stiff.contiguous(),
        )
        sizes = outputs * members, members, len(loss.x), native_threads()
        shares = NEGLECTED_SHARE, ROUNDING_SHARE
        self._job = struct(loss.networks.description(), *arrays, *sizes, *shares)
        library.start(ctypes.byref(self._job))

    def run(self, steps: int, sample: Tensor) -> None:
        dual = is_dual(len(sample), self._size)
        self._library.run(ctypes.byref(self._job), steps, address(sample), len(sample), dual)

    def cost(self) -> Tensor:
        return self._costs.clone()

    def weights(self) -> Tensor:
        return self._weights[..., : self._size].clone()
