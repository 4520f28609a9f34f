"""Maximise the proxy GP's marginal likelihood, for one output."""

import math

import numpy as np
import torch
from scipy.optimize import OptimizeResult, minimize
from threadpoolctl import threadpool_limits
from torch import Tensor

from proxygp.errors import InputError
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.proxy.spectrum import CANDIDATES, Array, candidate_periods

_TYPICAL_NOISE = 0.05
_LOG_RANGE = 14.0
_SCREENING_ITERATIONS = 12
_MAX_ITERATIONS = 100
_NATS_TOLERANCE = 0.01
_FAILED = 1e12
# The direction in which each variance moves as the functions get smoother at the same scale.
_SMOOTHER = {"weight_variance": -1, "width_variance": 1, "output_variance": 1}


def typical_prior(architecture: Architecture, x: Tensor, y: Tensor) -> Prior:
    """Variances on the data's scale: the centres of the hyperpriors. Periods are left out."""
    variance = target_variance(y)
    values = architecture.typical_values(x, max(variance, float(y.square().mean())))
    return Prior(values, _TYPICAL_NOISE * variance)


def target_variance(y: Tensor) -> float:
    """The targets' variance, or a usable scale where they are constant."""
    variance, square = float(y.var(correction=0)), float(y.square().mean())
    return variance if variance > 1e-20 * square else square or 1.0


def tune(
    architecture: Architecture,
    x: Tensor,
    y: Tensor,
    start: Prior,
    *,
    hyperpriors: bool,
    noise_floor: float,
    slack: float = 1.0,
    warm: bool = False,
) -> Prior:
    """Tune every hyperparameter and the noise.

    The hyperpriors have a standard deviation of 1 in each log variance, and of `slack` on the side
    of smoother functions, so that ARD can switch an irrelevant input off.

    A `warm` search starts from `start` alone. Otherwise it takes from `start` only what the
    expression gave, and the rest from the data's scale and spectrum.
    """
    objective = _Objective(architecture, x, y, start, hyperpriors, noise_floor, slack)
    starts = [start] if warm else starting_priors(architecture, x, y, start)
    # SciPy's idle BLAS threads would spin on the cores that torch is using.
    with threadpool_limits(1, "blas"):
        points = list({p.tobytes(): p for p in map(objective.encode, starts)}.values())
        if len(points) > 1:
            trials = [objective.minimise(point, _SCREENING_ITERATIONS) for point in points]
            points = [min(trials, key=lambda trial: trial.fun).x]
        result = objective.minimise(points[0], _MAX_ITERATIONS)
    if result.fun >= _FAILED:
        raise InputError(
            "The kernel overflows on these data. Standardise them, or use a shallower "
            "architecture or smaller variances."
        )
    return objective.decode(result.x)


def tune_noise(
    architecture: Architecture, x: Tensor, y: Tensor, start: Prior, *, noise_floor: float
) -> Prior:
    """Keep the variances of `start`, and choose the noise by marginal likelihood."""
    values = {key: value.to(x) for key, value in start.values.items()}
    spectrum, basis = torch.linalg.eigh(architecture.covariance(values, x, x))
    # In the kernel's eigenbasis each noise level costs O(rows), so a fine grid is free.
    variance = target_variance(y)
    most = 10 * max(variance, float(y.square().mean()))
    noises = torch.tensor(np.geomspace(noise_floor * variance, most, 1000)).to(x)
    totals = spectrum.clamp_min(0) + noises[:, None]
    costs = ((basis.mT @ y).square() / totals + totals.log()).sum(-1)
    return Prior(start.values, float(noises[costs.argmin()]))


def starting_priors(architecture: Architecture, x: Tensor, y: Tensor, fixed: Prior) -> list[Prior]:
    """What the expression gave, completed from the data; several where periods are free."""
    typical = typical_prior(architecture, x, y)
    values = {
        key: value if architecture.settings[key].given else typical.values.get(key, value)
        for key, value in fixed.values.items()
    }
    free = {k: d for k, d in architecture.periods().items() if not architecture.settings[k].given}
    arrays = x.cpu().numpy(), y.cpu().numpy()
    candidates = {d: candidate_periods(*arrays, d) for dims in free.values() for d in dims}
    starts = []
    for rank in range(CANDIDATES if free else 1):
        periods: dict[str, Tensor] = {}
        taken = dict.fromkeys(candidates, rank)
        for key, dims in free.items():
            periods[key] = x.new_tensor([candidates[d][taken[d] % CANDIDATES] for d in dims])
            taken |= {d: taken[d] + 1 for d in dims}  # units on one input take different peaks
        starts.append(Prior(values | periods, typical.noise))
    if free:  # the spectrum can miss a period that the untuned prior has right
        starts.append(Prior(values, typical.noise))
    return starts


class _Objective:
    """The negative log marginal likelihood, over the logs of the hyperparameters and the noise."""

    def __init__(
        self,
        architecture: Architecture,
        x: Tensor,
        y: Tensor,
        template: Prior,
        hyperpriors: bool,
        noise_floor: float,
        slack: float,
    ) -> None:
        self.x, self.y = x, y
        self.sizes = {key: len(value) for key, value in template.values.items()}
        ones = {key: torch.ones_like(value) for key, value in template.values.items()}
        self.kernel = architecture.kernel(values=ones).to(x)

        typical = typical_prior(architecture, x, y)
        spans = (x.amax(0) - x.amin(0)).cpu()
        spans = spans.where(spans > 0, 1.0)
        periods = {key: spans[list(dims)] for key, dims in architecture.periods().items()}
        self.centre = self.encode(Prior(typical.values | periods, typical.noise))
        keys = np.repeat([*self.sizes, "noise"], [*self.sizes.values(), 1])
        self.is_period = np.isin(keys, list(periods))
        self.precision, self.slack = hyperpriors * ~self.is_period, slack
        self.smoother = np.array([_SMOOTHER.get(key.rpartition(".")[2], 0) for key in keys])
        self.lower, self.upper = self.centre - _LOG_RANGE, self.centre + _LOG_RANGE
        self.lower[-1] = math.log(noise_floor * target_variance(y))

    def encode(self, prior: Prior) -> Array:
        parts = [prior.values[key].cpu().numpy() for key in self.sizes]
        return np.log(np.concatenate([*parts, [prior.noise]]))

    def decode(self, point: Array) -> Prior:
        parts = torch.tensor(np.exp(point[:-1])).split(list(self.sizes.values()))
        return Prior(dict(zip(self.sizes, parts, strict=True)), math.exp(point[-1]))

    def evaluate(self, point: Array) -> tuple[float, Array]:
        self.kernel.log_change.data.copy_(torch.from_numpy(point[:-1]))
        noise = math.exp(point[-1])
        with torch.enable_grad():
            covariance = self.kernel.forward(self.x, self.x)
        noisy = covariance.detach().clone()
        noisy.diagonal().add_(noise)
        factor, failed = torch.linalg.cholesky_ex(noisy)
        if failed or not factor.diagonal().isfinite().all():
            return _FAILED, np.zeros_like(point)
        alpha = torch.cholesky_solve(self.y[:, None], factor)[:, 0]
        cost = self.y @ alpha / 2 + factor.diagonal().log().sum()
        # ∂cost/∂K = (K⁻¹ − ααᵀ)/2, several times cheaper than autograd through the factorisation.
        slope = torch.cholesky_inverse(factor).mT.addr_(alpha, alpha, beta=0.5, alpha=-0.5)
        (gradient,) = torch.autograd.grad(covariance, self.kernel.log_change, slope)
        total = np.append(gradient.cpu().numpy(), noise * float(slope.trace()))
        offset = point - self.centre
        std = np.where(offset * self.smoother > 0, self.slack, 1)
        pull = self.precision * offset / std**2
        return float(cost) + pull @ offset / 2, total + pull

    def minimise(self, start: Array, iterations: int) -> OptimizeResult:
        start = np.clip(start, self.lower, self.upper)
        # A period that fits many times into the data must move in steps that much finer.
        cycles = np.exp(self.centre - start)
        step = np.where(self.is_period, 1 / np.maximum(1, 4 * cycles), 1)
        # With bounds, L-BFGS-B's first trial moves by the whole gradient, so make that modest.
        step /= math.sqrt(len(self.y))
        costs: list[float] = []

        def scaled(offset: Array) -> tuple[float, Array]:
            cost, gradient = self.evaluate(start + step * offset)
            return cost, step * gradient

        def stop_when_flat(intermediate_result: OptimizeResult) -> None:
            costs.append(intermediate_result.fun)
            if len(costs) > 3 and costs[-4] - costs[-1] < 3 * _NATS_TOLERANCE:
                raise StopIteration

        result = minimize(
            scaled,
            np.zeros_like(start),
            jac=True,
            method="L-BFGS-B",
            bounds=np.column_stack([self.lower - start, self.upper - start]) / step[:, None],
            callback=stop_when_flat,
            options={"maxiter": iterations, "maxcor": 30},
        )
        result.x = start + step * result.x
        return result
