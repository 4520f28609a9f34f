"""Adam on minibatches, in plain PyTorch or by `adam.cpp`. The rows do not change its cost."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.native.compiler import load_library
from proxygp.native.function import address, floats, padded, struct
from proxygp.posteriors.ensembles.batch import Networks, trial_networks
from proxygp.runtime import native_threads, stream

MOMENTUM, MEMORY = 0.9, 0.99
_BETA = 0.5
_LOW, _HIGH = -11.0, 5.0  # the bounds of a log variance
_SOURCE = Path(__file__).with_name("adam.cpp")
COPIES = 10  # the numbers that training keeps for each weight
_BATCH = 256
_RATE = 1.0  # for whitened weights, whose effect on a layer grows as the root of its width
_WARM_UP = 0.1
_FULL_RATE_STEPS = 400
_ROUND = 50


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


class CompiledAdam:
    """On the CPU. Its results do not depend on the number of threads."""

    def __init__(self, library: ctypes.CDLL, problem: Problem, start: Tensor) -> None:
        networks, x, y, trust, anchors, decay = problem
        block = library.block_size()
        self._library, self._size, self._weights = library, networks.size, padded(start, block)
        mean, self._square = (torch.zeros_like(self._weights) for _ in range(2))
        arrays = (
            padded(networks.scales, block),
            None if anchors is None else padded(anchors, block),
            *map(floats, (x, y.mT, trust.permute(1, 2, 0))),
            self._weights,
            mean,
            self._square,
        )
        vectors = self._weights.shape[-1] // library.lanes()
        sizes = start.shape[1], len(x), len(y), vectors, native_threads()
        constants = map(ctypes.c_float, (MOMENTUM, MEMORY, decay, _BETA, _LOW, _HIGH))
        self._job = struct(networks.description(), *arrays, *sizes, *constants)

    def run(self, steps: Sequence[Step]) -> Tensor:
        batches, rates, corrections = zip(*steps, strict=True)
        arrays = (
            torch.cat(batches),
            torch.tensor([len(batch) for batch in batches], dtype=torch.int32),
            *torch.tensor([rates, corrections], dtype=torch.float32),
        )
        self._library.run(ctypes.byref(self._job), len(steps), *map(address, arrays))
        return self._weights.where(self._square.isfinite(), torch.nan)[..., : self._size].clone()


def train(problem: Problem, start: Tensor, *, steps: int, seed: int) -> Iterator[Tensor]:
    """Yields the whitened weights after each round of steps.

    Nothing but the weights outlives a call, so a stored ensemble continues exactly.
    """
    optimiser, schedule = adam(problem, start), _schedule(problem, steps, seed)
    while round_ := list(islice(schedule, _ROUND)):
        yield optimiser.run(round_)


def _schedule(problem: Problem, steps: int, seed: int) -> Iterator[Step]:
    """The rate rises, then falls to zero. A short run has no time to recover from a high one."""
    peak = _RATE * math.sqrt(min(1, steps / _FULL_RATE_STEPS) / problem.networks.width)
    for step, batch in enumerate(islice(_batches(len(problem.x), seed), steps), 1):
        progress = step / (steps + 1)
        rate = peak * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
        yield Step(batch, rate, math.sqrt(1 - MEMORY**step) / (1 - MOMENTUM**step))


def _batches(rows: int, seed: int) -> Iterator[Tensor]:
    generator = stream(seed, "minibatches", rows)
    while True:
        yield from torch.randperm(rows, generator=generator).tensor_split(math.ceil(rows / _BATCH))
