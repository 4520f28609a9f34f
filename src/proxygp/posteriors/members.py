"""Moments and sample paths of an ensemble."""

import math

import torch
from torch import Tensor

from proxygp.runtime import stream


def member_variance(draws: Tensor, dim: int) -> Tensor:
    """The unbiased variance, or 0 for a single member."""
    return draws.var(dim, correction=int(draws.shape[dim] > 1))


def mixing(members: int, count: int, spread: Tensor, seed: int | None) -> Tensor:
    """Each path as a weighted sum of the members: `[outputs, count, members]`.

    A path is the mean plus a multiple of one member's deviation or, with a seed or once the members
    run out, plus a Gaussian mixture of all their deviations, which has the members' covariance.
    """
    generator = stream(seed or 0, "paths")
    shape = (len(spread), members)
    # Drawn path by path, so that asking for more leaves the first ones as they were.
    weights = torch.stack([torch.randn(shape, generator=generator) for _ in range(count)], 1)
    weights = weights.double() / math.sqrt(max(1, members - 1))
    if seed is None:
        weights[:, :members] = torch.eye(members)[:count]
    stretch = spread.sqrt()[:, None, None]
    return stretch * weights + (1 - stretch * weights.sum(-1, keepdim=True)) / members
