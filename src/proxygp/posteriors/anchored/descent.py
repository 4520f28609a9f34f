"""Two ways to take rounds of L-BFGS steps: plain PyTorch, and `descent.cpp`."""

import ctypes
from pathlib import Path

import torch
from torch import Tensor

from proxygp.native.compiler import load_library
from proxygp.native.function import address, fields, padded
from proxygp.posteriors.anchored import curvature
from proxygp.posteriors.anchored.lbfgs import BatchedLBFGS
from proxygp.posteriors.anchored.loss import Loss
from proxygp.posteriors.ensembles.batch import trial_networks
from proxygp.posteriors.ensembles.compiled import Description
from proxygp.runtime import native_threads

_SOURCE = Path(__file__).with_name("descent.cpp")
_MAX_PLAIN_ENTRIES = 5e7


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
            sample = sample.to(loss.x.device)
            optimiser.restart(
                curvature.inverse_curvature(loss, optimiser.point, self.cost(), sample)
            )
        for _ in range(steps):
            optimiser.step()

    def cost(self) -> Tensor:
        return self._optimiser.cost

    def weights(self) -> Tensor:
        return self._optimiser.point.view_as(self._loss.anchors)


class _Job(ctypes.Structure):
    _fields_ = (
        ("network", Description),
        *fields("scales anchors x y trust weights states costs stiff", ctypes.c_void_p),
        *fields("networks members rows threads", ctypes.c_long),
        *fields("neglected_share rounding_share", ctypes.c_double),
    )


class CompiledDescent:
    """For one hidden layer, on the CPU. Its results do not depend on the number of threads."""

    def __init__(self, library: ctypes.CDLL, loss: Loss, start: Tensor, stiff: Tensor) -> None:
        outputs, members, self._size = start.shape
        block = library.block_size()
        self._library, self._loss, self._weights = library, loss, padded(start, block)
        self._costs = torch.empty(outputs * members, dtype=torch.float64)
        state = library.state_blocks(self._weights.shape[-1] // block) * block
        self._arrays = (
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
        shares = curvature.NEGLECTED_SHARE, curvature.ROUNDING_SHARE
        self._job = _Job(loss.networks.description(), *map(address, self._arrays), *sizes, *shares)
        library.start(ctypes.byref(self._job))

    def run(self, steps: int, sample: Tensor) -> None:
        dual = curvature.is_dual(len(sample), self._size)
        self._library.run(ctypes.byref(self._job), steps, address(sample), len(sample), dual)

    def cost(self) -> Tensor:
        return self._costs.clone()

    def weights(self) -> Tensor:
        return self._weights[..., : self._size].clone()
