"""The model of one measured quantity in a search."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from proxygp.decisions.space import Array
from proxygp.decisions.warping import choose_warp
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

    def copy(self) -> "Surrogate":
        twin = copy.copy(self)
        twin._model = TableModel.from_state(self._model.state(), "cpu")
        return twin

    def assume(self, x: Array, scaled: Array) -> None:
        """Learn values that were not measured, under the same prior."""
        self._model.learn(torch.from_numpy(x), torch.from_numpy(scaled)[:, None], retune=False)
