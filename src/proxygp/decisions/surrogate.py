"""The model of one measured quantity in a search.

Its values are first warped, so that a few very bad ones do not hide the good ones' shape.
"""

import copy
import math
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from proxygp.decisions.space import Array
from proxygp.model.table_model import TableModel
from proxygp.priors.architecture import Architecture
from proxygp.settings import Settings

_KERNEL = "cosine(smoothness=2.5, weight_variance={:.4g})"
# Many objectives are free of noise, and the last digits of an optimum need a model that can say so.
SETTINGS = Settings(
    posterior="gp",
    device="cpu",
    standardize=False,
    calibrate=False,
    hyperprior_slack=2.0,
    noise_slack=8.0,
    noise_floor=1e-8,
    tune_rows=400,
)
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
# Where the logarithm starts to bend, in medians above the least value. At infinity it never does.
_BENDS = (math.inf, 3.0, 1.0, 0.3, 0.1)
_STRETCHES, _NOISES = (0.5, 1.0, 2.0, 4.0, 8.0), (1e-5, 1e-2, 0.1)
_NATS_TO_BEND = 1.0
_ROWS = 120


class Normal(NamedTuple):
    """On a surrogate's own scale."""

    mean: Array
    variance: Array
    noise: Array


class Surrogate:
    """A GP on warped and standardised values, of which at least two differ.

    Far from the data a `wary` one expects the highest value seen. Trials gather where values are
    low, so their mean would promise too much of every unexplored corner.
    """

    def __init__(self, x: Array, y: Array, seed: int, *, wary: bool = False) -> None:
        inputs = x.shape[1]
        self._warp, stretch = choose_warp(Architecture(_KERNEL.format(1), inputs, ard=True), x, y)
        # From too smooth a start, tuning would take a narrow peak for noise.
        start = min(stretch**2 / (x.var(0).sum() or 1), 1e6)
        settings = replace(SETTINGS, kernel=_KERNEL.format(start), seed=seed)
        self._model = TableModel(settings, [*map(str, range(inputs))], ["y"])
        warped = self._warp.apply(y)
        self._centre, self._scale = warped.max() if wary else warped.mean(), warped.std()
        self._model.learn(torch.from_numpy(x), torch.from_numpy(self.scaled(y))[:, None])

    def scaled(self, y: Array) -> Array:
        return (self._warp.apply(y) - self._centre) / self._scale

    def __call__(self, x: Array) -> Normal:
        with torch.no_grad():
            mean, variance, noise = self._model.moments(torch.from_numpy(x)).output(0)
        return Normal(mean.numpy(), variance.clamp_min(1e-14).numpy(), noise.numpy())

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The mean and standard deviation of a measurement, in its own units."""
        mean, variance, noise = self(x)
        nodes = mean[:, None] + np.sqrt(variance + noise)[:, None] * _NODES
        values, weights = self._warp.undo(nodes * self._scale + self._centre), _WEIGHTS
        centre = np.average(values, 1, weights)
        return centre, np.sqrt(np.average((values - centre[:, None]) ** 2, 1, weights))

    def __deepcopy__(self, memo: object) -> "Surrogate":
        twin = copy.copy(self)
        twin._model = TableModel.from_state(self._model.state(), "cpu")
        return twin

    def assume(self, x: Array, scaled: Array) -> None:
        """Learn values that were not measured, under the same prior."""
        self._model.learn(torch.from_numpy(x), torch.from_numpy(scaled)[:, None], retune=False)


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
