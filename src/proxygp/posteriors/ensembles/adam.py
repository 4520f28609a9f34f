"""Two ways to take Adam's steps on minibatches: plain PyTorch, and `adam.cpp`."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.native.compiler import load_library
from proxygp.native.function import address, fields, floats, padded
from proxygp.posteriors.ensembles.batch import Networks, trial_networks
from proxygp.posteriors.ensembles.compiled import Description
from proxygp.runtime import native_threads

MOMENTUM, MEMORY = 0.9, 0.99
_BETA = 0.5
_LOW, _HIGH = -11.0, 5.0  # the bounds of a log variance
_SOURCE = Path(__file__).with_name("adam.cpp")


class Problem(NamedTuple):
    """What one trunk for each member learns. The tensors are float32, on the networks' device.

    With a head for each output, the error is the sum of squares. With a second for its variance, it
    is β-NLL (Seitzer et al., 2022), under which a row cannot be ignored by calling it noisy.
    """

    networks: Networks
    x: Tensor  # [rows, inputs]
    y: Tensor  # [outputs, rows]
    trust: Tensor  # [outputs, members, rows]: weighs a squared error, and 0 hides the row
    anchors: Tensor | None = None  # the squared distance from them is added to the error
    decay: float = 0.0

    def error(self, heads: Tensor, batch: Tensor) -> Tensor:
        """The estimate, from the rows in `batch`, of the total over all rows and members."""
        outputs, trust = len(self.y), self.trust[..., batch]
        errors = (heads[:outputs] - self.y[:, None, batch]).square() * trust
        if len(heads) > outputs:
            log_variances = log_variance(heads[outputs:])
            nll = errors * (-log_variances).exp() + log_variances * (trust > 0)
            errors = nll * (_BETA * log_variances.detach()).exp()
        return errors.sum() * (len(self.x) / len(batch))


class Step(NamedTuple):
    batch: Tensor  # on the CPU
    rate: float
    correction: float  # of the moments' bias towards their start at zero


def log_variance(head: Tensor) -> Tensor:
    return _LOW + (_HIGH - _LOW) * (head * (4 / (_HIGH - _LOW))).sigmoid()


def adam(problem: Problem, start: Tensor) -> "PlainAdam | CompiledAdam":
    if problem.networks.description() is not None and (library := load_library(_SOURCE, _trial)):
        return CompiledAdam(library, problem, start)
    return PlainAdam(problem, start)


def _trial() -> list[Tensor]:
    networks, start, x = trial_networks(heads=2)
    problem = Problem(networks, x, x.mT[:1], torch.ones(1, 2, len(x)), anchors=0 * start)
    return [adam(problem, start).run([Step(torch.arange(len(x)), 1.0, 1.0)] * 2)]


class PlainAdam:
    """Serves every architecture and device."""

    def __init__(self, problem: Problem, start: Tensor) -> None:
        self._problem, self._weights = problem, start.clone()
        self._mean, self._square = torch.zeros_like(start), torch.zeros_like(start)

    def run(self, steps: Sequence[Step]) -> Tensor:
        """The whitened weights after these steps, or NaN where an overflow has frozen them."""
        problem, weights = self._problem, self._weights
        scales = problem.networks.scales.to(weights)
        for batch, rate, correction in steps:
            rows = batch.to(weights.device)
            with torch.enable_grad():
                unwhitened = (weights * scales).requires_grad_()
                error = problem.error(problem.networks(problem.x[rows].mT, unwhitened), rows)
            gradient = torch.autograd.grad(error, unwhitened)[0].mul_(scales)
            if problem.anchors is not None:
                gradient.add_(weights - problem.anchors, alpha=2)
            # Decay spares weights that are never trained, such as a Matérn unit's scale.
            weights.addcmul_(weights, gradient.sign().abs_(), value=-rate * problem.decay)
            self._mean.lerp_(gradient, 1 - MOMENTUM)
            self._square.lerp_(gradient.square_(), 1 - MEMORY)
            weights.addcdiv_(self._mean, self._square.sqrt().add_(1e-12), value=-rate * correction)
        return weights.where(self._square.isfinite(), torch.nan)


class _Job(ctypes.Structure):
    _fields_ = (
        ("network", Description),
        *fields("scales anchors x y trust weights mean square", ctypes.c_void_p),
        *fields("members rows outputs vectors threads", ctypes.c_long),
        *fields("momentum memory decay beta low high", ctypes.c_float),
    )


class CompiledAdam:
    """On the CPU. Its results do not depend on the number of threads."""

    def __init__(self, library: ctypes.CDLL, problem: Problem, start: Tensor) -> None:
        networks, x, y, trust, anchors, decay = problem
        block = library.block_size()
        self._library, self._size, self._weights = library, networks.size, padded(start, block)
        mean, self._square = (torch.zeros_like(self._weights) for _ in range(2))
        self._arrays = (
            padded(networks.scales, block),
            None if anchors is None else padded(anchors, block),
            *map(floats, (x, y.mT, trust.permute(1, 2, 0))),
            self._weights,
            mean,
            self._square,
        )
        vectors = self._weights.shape[-1] // library.lanes()
        sizes = start.shape[1], len(x), len(y), vectors, native_threads()
        constants = MOMENTUM, MEMORY, decay, _BETA, _LOW, _HIGH
        self._job = _Job(networks.description(), *map(address, self._arrays), *sizes, *constants)

    def run(self, steps: Sequence[Step]) -> Tensor:
        batches, rates, corrections = zip(*steps, strict=True)
        arrays = (
            torch.cat(batches),
            torch.tensor([len(batch) for batch in batches], dtype=torch.int32),
            *torch.tensor([rates, corrections], dtype=torch.float32),
        )
        self._library.run(ctypes.byref(self._job), len(steps), *map(address, arrays))
        return self._weights.where(self._square.isfinite(), torch.nan)[..., : self._size].clone()
