"""Training on minibatches, in a number of steps that does not depend on the number of rows."""

import math
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from proxygp.posteriors.ensembles.adam import MEMORY, MOMENTUM, Problem, Step, adam
from proxygp.runtime import stream

COPIES = 10  # the numbers that training keeps for each weight
_BATCH = 256
_RATE = 1.0  # for whitened weights, whose effect on a layer grows as the root of its width
_WARM_UP = 0.1
_FULL_RATE_STEPS = 400
_ROUND = 50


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
