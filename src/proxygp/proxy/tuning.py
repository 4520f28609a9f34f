"""Maximise the proxy GP's evidence."""

import math
from collections.abc import Sequence
from functools import singledispatch
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from proxygp.errors import InputError
from proxygp.priors.architecture import OUTPUT_BIAS, Architecture
from proxygp.proxy.gp import OVERFLOW, Prior, evidence, evidence_with_slopes, require_memory_to_tune
from proxygp.proxy.hyperpriors import Hyperpriors, target_variance, typical_prior
from proxygp.proxy.newton import Descent, Trial, descend, run_together
from proxygp.proxy.relevance import relevant_inputs
from proxygp.proxy.seasons import CANDIDATES, candidate_periods
from proxygp.rows import Array, Rows
from proxygp.settings import Settings

_SCREENING_STEPS, _MOST_STEPS = 6, 60
_MOST_STARTS = 24
_WIDE_INPUTS, _IDLE_SHARE = 30, 0.01
NATS_TOLERANCE = 0.01
_BATCH_PAIRS = 2**17
_BATCH_CURVATURES = 2**21  # entries, of all the descents that are under way at once


class Tuned(NamedTuple):
    priors: tuple[Prior, ...]  # one for each output
    score: float  # the evidence, less what the hyperpriors charge
    evidence: float  # summed over the outputs


@singledispatch
def tune(
    architecture: Architecture,
    rows: Rows,
    starts: Sequence[Prior],
    settings: Settings,
    *,
    warm: bool = False,
    blocks: Tensor | None = None,
    tolerance: float = NATS_TOLERANCE,
) -> Tuned:
    """Tune every hyperparameter and the noise of each output, from its own start.

    A `warm` search begins at the start alone. Otherwise it takes from the start only what the
    expression gave, and the rest from the data's scale and spectrum. `blocks`, `[blocks, size]`,
    lists sets of rows to treat as independent, so that the cost is linear in their number.
    """
    blocks = torch.arange(rows.size)[None] if blocks is None else blocks
    require_memory_to_tune(architecture, rows.x[blocks[0]], len(starts) if settings.shared else 1)
    keep_heap()
    objective = _Objective(architecture, rows, settings, blocks)
    choices = [
        [start] if warm else starting_priors(architecture, rows.x, y, start, weights)
        for start, y, weights in zip(starts, rows.y.mT, rows.weights.mT, strict=True)
    ]
    points = [problem.starts(choices) for problem in objective.problems]
    if any(len(several) > 1 for several in points):
        points = [[point] for _, point in objective.minimise(points, _SCREENING_STEPS, tolerance)]
    costs, found = zip(*objective.minimise(points, _MOST_STEPS, tolerance), strict=True)
    if not math.isfinite(score := -sum(costs)):
        raise InputError(OVERFLOW)
    ends = list(zip(objective.problems, found, strict=True))
    priors = tuple(prior for problem, point in ends for prior in problem.decode(point))
    return Tuned(priors, score, score + sum(problem.charge(point)[0] for problem, point in ends))


def tune_noise(architecture: Architecture, rows: Rows, start: Prior, noise_floor: float) -> Prior:
    """Keep the variances of `start`, and choose the noise of one output by its evidence."""
    x, y, weights = rows.x, rows.y[:, 0], rows.weights[:, 0]
    require_memory_to_tune(architecture, x)
    covariance = architecture.covariance({k: v.to(x) for k, v in start.values.items()}, x, x)

    def cost(log_noise: float) -> float:
        nats = evidence(covariance.clone(), math.exp(log_noise) / weights, y).nats
        return min(-float(nats), 1e100)

    variance = target_variance(y, weights)
    bounds = noise_floor * variance, 10 * max(variance, float(y.square().mean()))
    grid = np.log(np.geomspace(*bounds, 12) * float(weights.mean()))
    best = int(np.argmin([cost(log_noise) for log_noise in grid]))
    around = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    found = minimize_scalar(cost, bounds=around, options={"xatol": 1e-3})
    return Prior(start.values, math.exp(found.x))


def starting_priors(
    architecture: Architecture, x: Tensor, y: Tensor, fixed: Prior, weights: Tensor | None = None
) -> list[Prior]:
    """What the expression gave, completed from the data; several for periods and wide tables."""
    typical = typical_prior(architecture, x, y, weights)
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
    if x.shape[1] > _WIDE_INPUTS and (relevant := relevant_inputs(*arrays)):
        starts.append(_focused(architecture, starts[0], relevant))
    return starts


def _focused(architecture: Architecture, start: Prior, relevant: list[int]) -> Prior:
    """Share each unit's roughness among the `relevant` inputs alone."""
    values = dict(start.values)
    for label, atom in zip(architecture.labels, architecture.atoms, strict=True):
        chosen = np.isin(atom.dims, relevant)
        factors = np.where(chosen, len(chosen) / max(1, chosen.sum()), _IDLE_SHARE)
        for name, setting in atom.settings.items():
            if len(setting.value) > 1 and not setting.given:
                key = f"{label}.{name}"
                change = values[key].new_tensor(factors) ** -setting.hyperprior.smoother
                values[key] = values[key] * change
    return Prior(values, start.noise)


def keep_heap() -> None:
    """Freeing one large block makes glibc keep that much of its heap (see `man mallopt`).

    Otherwise it returns every evaluation's matrices to the system, which doubles the time.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


class Problem:
    """Outputs that are tuned together. A point lists the logs that they share, then their own."""

    def __init__(self, outputs: list[int], hyperpriors: list[Hyperpriors], own: Array) -> None:
        self.outputs, self.hyperpriors = outputs, [hyperpriors[i] for i in outputs]
        shared, each = int((own == 0).sum()), int(own.sum())
        self.size = shared + each * len(outputs)
        # `point[places]` gives each output's logs.
        self.places = np.empty((len(outputs), len(own)), int)
        self.places[:, own == 0] = np.arange(shared)
        self.places[:, own == 1] = np.arange(shared, self.size).reshape(len(outputs), each)
        self.centre, self.lower, self.upper = (
            self._join([getattr(h, name) for h in self.hyperpriors])
            for name in ("centre", "lower", "upper")
        )

    def starts(self, choices: list[list[Prior]]) -> list[Array]:
        logs = [
            [hyperpriors.encode(prior) for prior in choices[output]]
            for output, hyperpriors in zip(self.outputs, self.hyperpriors, strict=True)
        ]
        points = {}
        for rank in range(max(map(len, logs))):
            for places, some in zip(self.places, logs, strict=True):
                point = self._join([first for first, *_ in logs])
                point[places] = some[rank % len(some)]
                points[point.tobytes()] = point
        return list(points.values())[:_MOST_STARTS]

    def descent(self, start: Array, steps: int, tolerance: float) -> Descent:
        # A period that fits many times into the data must move in steps that much finer.
        is_period = self._join([h.is_period for h in self.hyperpriors])
        units = np.where(is_period, 1 / np.maximum(1, 4 * np.exp(self.centre - start)), 1)
        return descend(start, self.lower, self.upper, units, steps, tolerance)

    def charge(self, point: Array) -> tuple[float, Array, Array]:
        """What the hyperpriors cost, with its gradient and curvature.

        Every output pays for the shared logs. Many would otherwise pull a trunk to nearly linear
        units under huge output weights, which only an infinite width can make use of.
        """
        precision = np.zeros(self.size)
        for hyperpriors, places in zip(self.hyperpriors, self.places, strict=True):
            precision[places] += hyperpriors.precision(point[places])
        pull = precision * (point - self.centre)
        return float(pull @ (point - self.centre)) / 2, pull, np.diag(precision)

    def trial(self, point: Array, results: Sequence[tuple[float, Array, Array]]) -> Trial:
        """Add the hyperpriors to each output's evidence, gradient and curvature."""
        cost, gradient, curvature = self.charge(point)
        for places, (nats, slope, information) in zip(self.places, results, strict=True):
            cost -= float(nats)
            gradient[places] -= slope
            # Where a variance is on its way to zero, the information misses this part.
            curvature[np.ix_(places, places)] += information + np.diag(np.maximum(-slope, 0))
        finite = np.isfinite(curvature).all() and np.isfinite(gradient).all()
        return Trial(point, cost if finite else math.inf, gradient, curvature)

    def decode(self, point: Array) -> list[Prior]:
        return [self.hyperpriors[0].decode(logs) for logs in point[self.places]]

    def _join(self, each: Sequence[Array]) -> Array:
        point = np.empty(self.size)
        point[self.places] = each
        return point


class _Objective:
    """The negative evidence and hyperpriors, for all outputs and starts in batches."""

    def __init__(
        self, architecture: Architecture, rows: Rows, settings: Settings, blocks: Tensor
    ) -> None:
        self.architecture, self.x, self.blocks = architecture, rows.x, blocks
        self.y, self.weights = rows.y.mT.contiguous(), rows.weights.mT.contiguous()
        hyperpriors = [
            Hyperpriors(architecture, rows.x, y, settings, weights)
            for y, weights in zip(self.y, self.weights, strict=True)
        ]
        self.sizes = hyperpriors[0].sizes
        last_layer = [key in (*architecture.output_keys, OUTPUT_BIAS) for key in self.sizes]
        own = np.repeat([*last_layer, True], [*self.sizes.values(), 1])
        outputs = list(range(len(self.y)))
        together = [outputs] if settings.shared else [[output] for output in outputs]
        self.problems = [Problem(some, hyperpriors, own) for some in together]

    def minimise(
        self, starts: list[list[Array]], steps: int, tolerance: float
    ) -> list[tuple[float, Array]]:
        """The least cost that each problem reaches from any of its starts, and where."""
        runs = [(p, s) for p, some in zip(self.problems, starts, strict=True) for s in some]
        each = len(runs[0][0].outputs) * runs[0][0].places.shape[1] ** 2
        size = max(1, _BATCH_CURVATURES // each)

        def descended(batch: list[tuple[Problem, Array]]) -> list[Trial]:
            return run_together(
                [problem.descent(start, steps, tolerance) for problem, start in batch],
                lambda points: self.evaluate([(batch[i][0], p) for i, p in points.items()]),
            )

        batches = (runs[first : first + size] for first in range(0, len(runs), size))
        ends = ((end.cost, end.point) for batch in batches for end in descended(batch))
        return [min((next(ends) for _ in some), key=lambda end: end[0]) for some in starts]

    def evaluate(self, points: list[tuple[Problem, Array]]) -> list[Trial]:
        logs = np.concatenate([point[problem.places] for problem, point in points])
        numbers = torch.from_numpy(np.exp(logs)).to(self.x)
        outputs = torch.tensor([output for problem, _ in points for output in problem.outputs])
        (count, size), (blocks, rows) = logs.shape, self.blocks.shape
        totals = [numbers.new_zeros(count, *shape) for shape in ((), (size,), (size, size))]
        step = max(1, min(_BATCH_PAIRS // rows**2, _BATCH_CURVATURES // size**2))
        for batch in torch.arange(count * blocks).split(step):
            which, block = batch // blocks, self.blocks[batch % blocks]
            *parts, noise = numbers[which].split([*self.sizes.values(), 1], -1)
            values = dict(zip(self.sizes, parts, strict=True))
            cells = outputs[which, None], block
            data = self.x[block], noise / self.weights[cells], self.y[cells]
            found = evidence_with_slopes(self.architecture, values, *data)
            for total, part in zip(totals, found, strict=True):
                total.index_add_(0, which.to(total.device), part)
        each = zip(*(total.cpu().numpy() for total in totals), strict=True)
        return [p.trial(point, [next(each) for _ in p.outputs]) for p, point in points]
