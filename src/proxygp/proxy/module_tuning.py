"""Maximise the evidence of a module's twin.

One backward pass gives the slope in every variance, where Newton's method would need a pass
for each. So the search is by L-BFGS.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from proxygp.errors import InputError
from proxygp.memory import require_memory
from proxygp.priors.modules import ModuleArchitecture
from proxygp.proxy.gp import OVERFLOW, Prior, evidence
from proxygp.proxy.hyperpriors import Hyperpriors
from proxygp.proxy.tuning import Problem, Tuned, keep_heap, tune
from proxygp.rows import Array, Rows
from proxygp.settings import Settings

_MOST_ROUNDS, _MOST_EVALUATIONS = 4, 40
_AGREED_NATS = 1.0  # what new draws may gain, and still confirm the last ones' optimum
_ROWS_PER_SLOPE = 8  # scales the cost, so that the first step is of a sensible length
_PATIENCE, _SETTLED_NATS = 6, 0.2


@tune.register
def tune_module(
    architecture: ModuleArchitecture,
    rows: Rows,
    starts: Sequence[Prior],
    settings: Settings,
    *,
    warm: bool = False,
    logits: bool = False,
) -> Tuned:
    """The outputs share all but the final layer. `logits` share that too, and the noise."""
    draws, count, outputs = architecture.draws, rows.size, rows.y.shape[1]
    passes = 4 * architecture.size + count * (3 * architecture.anatomy.activations)
    require_memory(
        draws * (4 * passes + 32 * count * architecture.width) + 8 * (outputs + 8) * count**2,
        f"Tuning {draws} draws of {architecture.size:,} weights on {count:,} rows",
        "Lower tune_rows (prior.rows), or use a smaller module.",
        rows.x.device,
    )
    keep_heap()
    x, columns = rows.x, list(zip(rows.y.mT, rows.weights.mT, strict=True))
    hyperpriors = [Hyperpriors(architecture, x, y, settings, weights) for y, weights in columns]
    sizes, alike = hyperpriors[0].sizes, logits or architecture.anatomy.head_is_tied
    last_layer = [key in architecture.output_keys and not alike for key in sizes]
    own = np.repeat([*last_layer, not logits], [*sizes.values(), 1])
    problem = Problem(list(range(len(columns))), hyperpriors, own)
    start = problem.starts([[prior] for prior in starts])[0] if warm else problem.centre
    if logits:  # classes that overlap scatter more than their weights say
        noise = problem.places[0, -1]
        start[noise] = problem.centre[noise] = problem.lower[noise] = 0

    def cost(point: Array, normals: dict[str, Tensor]) -> tuple[float, Array]:
        logs = x.new_tensor(point).requires_grad_()
        with torch.enable_grad():
            nats = _evidence(architecture, normals, logs[problem.places].exp(), sizes, rows)
        charge, pull, _ = problem.charge(point)
        (slopes,) = torch.autograd.grad(nats, logs)
        return charge - float(nats.detach()), pull - slopes.cpu().numpy()

    # On clean data, one set of draws has shallow optima of its own. Another set leads out of
    # them, and their mean is nearer the true one.
    ends, scale = [start], max(1, rows.y.numel() / _ROWS_PER_SLOPE)
    for index in range(_MOST_ROUNDS):
        under_draws = partial(cost, normals=architecture.twin_draws(index))
        end, gain = _descend(under_draws, ends[-1], problem, scale)
        ends.append(end)
        if gain < _AGREED_NATS:
            break
    point = np.mean(ends[2:] if len(ends) > 3 else ends[1:], 0)
    total = under_draws(point)[0]
    return Tuned(tuple(problem.decode(point)), -total, problem.charge(point)[0] - total)


def _descend(
    cost: Callable[[Array], tuple[float, Array]], start: Array, problem: Problem, scale: float
) -> tuple[Array, float]:
    """The best point that L-BFGS finds, and the nats that it gains."""
    trials: list[tuple[float, Array]] = []

    def scaled(point: Array) -> tuple[float, Array]:
        total, slopes = cost(point)
        if not (math.isfinite(total) and np.isfinite(slopes).all()):
            if not trials:
                raise InputError(OVERFLOW)
            return trials[0][0] / scale + 10, np.zeros_like(point)
        trials.append((total, point.copy()))
        return total / scale, slopes / scale

    def stop_if_settled(point: Array) -> None:
        # One short step proves little, since the scales of neighbouring layers form ridges.
        costs = [total for total, _ in trials]
        if min(costs[:-_PATIENCE], default=math.inf) - min(costs) < _SETTLED_NATS:
            raise StopIteration

    minimize(
        scaled,
        start.clip(problem.lower, problem.upper),
        jac=True,
        method="L-BFGS-B",
        bounds=np.column_stack([problem.lower, problem.upper]),
        callback=stop_if_settled,
        options={"maxfun": _MOST_EVALUATIONS, "maxcor": 30, "ftol": 0, "gtol": 0},
    )
    least, best = min(trials, key=lambda trial: trial[0])
    return best, trials[0][0] - least


def _evidence(
    architecture: ModuleArchitecture,
    normals: dict[str, Tensor],
    numbers: Tensor,
    sizes: dict[str, int],
    rows: Rows,
) -> Tensor:
    """Summed over the outputs, each of which has a row of `numbers`: its values, then its noise."""
    each = [dict(zip(sizes, row[:-1].split([*sizes.values()]), strict=True)) for row in numbers]
    features = architecture.features(each[0], rows.x, normals)
    fixed = features.detach()
    gram, by_gram = fixed @ fixed.mT, fixed.new_zeros(rows.size, rows.size)
    # `linear` has the evidence's gradient, without a backward pass through the factorisation.
    total, linear = numbers.new_zeros(2)
    for i, values in enumerate(each):
        weight, bias = architecture.head_variances(values)
        noise = numbers[i, -1] / rows.weights[:, i]
        covariance = bias + (gram * weight if len(weight) == 1 else fixed * weight @ fixed.mT)
        with torch.no_grad():
            nats, factor, alpha = evidence(covariance.clone(), noise, rows.y[:, i])
            inverse = torch.cholesky_inverse(factor) if nats.isfinite() else factor
            slope = (alpha.outer(alpha) - inverse) / 2
            by_gram += slope * weight[0]  # with a variance for each column, features are fixed
        total, linear = total + nats, linear + (covariance * slope).sum() + noise @ slope.diagonal()
    linear = linear + features.flatten() @ (2 * by_gram @ fixed).flatten()
    return total + (linear - linear.detach())
