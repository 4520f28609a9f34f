"""A monotone change of scale, so that a few very bad values do not hide the good ones' shape."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from proxygp.decisions.space import Array
from proxygp.priors.architecture import Architecture

# Where the logarithm starts to bend, in medians above the least value. At infinity it never does.
_BENDS = (math.inf, 3.0, 1.0, 0.3, 0.1)
_STRETCHES, _NOISES = (0.5, 1.0, 2.0, 4.0, 8.0), (1e-5, 1e-2, 0.1)
_NATS_TO_BEND = 1.0
_ROWS = 120


@dataclass(frozen=True)
class Warp:
    """log(1 + u/bend) × bend for u = (y − least)/unit, continued as a line below the least."""

    least: float
    unit: float
    bend: float

    def apply(self, y: Array) -> Array:
        u = (y - self.least) / self.unit
        if math.isinf(self.bend):
            return u
        return np.minimum(u, 0) + self.bend * np.log1p(np.maximum(u, 0) / self.bend)

    def undo(self, z: Array) -> Array:
        if not math.isinf(self.bend):
            z = np.minimum(z, 0) + self.bend * np.expm1(np.maximum(z, 0) / self.bend)
        return self.least + self.unit * z


def choose_warp(architecture: Architecture, x: Array, y: Array) -> tuple[Warp, float]:
    """The warp with the highest evidence for `y` itself, over a coarse grid of priors.

    Also gives how many times shorter than typical the lengths of that best prior are.
    """
    above = y - y.min()
    unit = float(np.median(above[above > 0]))
    warps = [Warp(float(y.min()), unit, bend) for bend in _BENDS]
    rows = np.linspace(0, len(y) - 1, min(len(y), _ROWS)).astype(int)
    x, y, above = x[rows], y[rows], above[rows]
    if len(np.unique(y)) < 3:
        return warps[0], 1.0

    z = np.column_stack([warp.apply(y) for warp in warps])
    scale = np.ptp(z, axis=0)
    targets = torch.from_numpy((z - z.mean(0)) / scale)
    log_slopes = -np.log1p(above[:, None] / unit / _BENDS).sum(0) - len(y) * np.log(scale)

    inputs = torch.from_numpy(x)
    values, identity = architecture.typical_values(inputs, 1.0), torch.eye(len(y)).double()
    kernels = [architecture.covariance(values, s * inputs, s * inputs) + 1 for s in _STRETCHES]
    noisy = torch.stack([kernel + noise * identity for kernel, noise in product(kernels, _NOISES)])
    factors = torch.linalg.cholesky(noisy)
    squares = torch.linalg.solve_triangular(factors, targets, upper=False).square().sum(1)
    # The kernel's overall size is at its best value, which has a closed form.
    fits = -len(y) / 2 * squares.log() - factors.diagonal(0, 1, 2).log().sum(1, keepdim=True)
    evidence = fits.numpy() + log_slopes
    evidence[:, 0] += _NATS_TO_BEND
    prior, warp = divmod(int(evidence.argmax()), len(warps))
    return warps[warp], _STRETCHES[prior // len(_NOISES)]
