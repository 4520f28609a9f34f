"""Choose each output's prior in the way that the settings ask for."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.likelihoods.calibration import calibrate, gaussian_nll
from proxygp.model.tuning import OutputPrior, Tuning, architecture_for, is_auto, rescale_periods
from proxygp.posteriors import POSTERIORS
from proxygp.posteriors.folds import assign_folds
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior, ProxyGP
from proxygp.proxy.search import search
from proxygp.proxy.tuning import starting_priors, target_variance, tune, tune_noise
from proxygp.rows import Moments, Rows, sample_rows
from proxygp.settings import Settings

# What cross-validation tries: multiples of the hidden and output variances that suit the data,
# and of the targets' variance.
GRID = list(itertools.product((0.1, 1, 10), (0.3, 3, 30), (0.002, 0.02, 0.2)))


class Columns(NamedTuple):
    inputs: Sequence[str]
    targets: Sequence[str]
    input_scale: Tensor  # what each input was divided by


def choose_priors(
    settings: Settings,
    rows: Rows,
    columns: Columns,
    *,
    previous: Tuning | None = None,
    given: Tuning | None = None,
) -> Tuning:
    """For the scaled `rows`. Tuning starts from `previous`, and `given` replaces it.

    `kernel=auto` keeps the previous winner until the rows have doubled since it was chosen.
    """
    scale, known = columns.input_scale, given or previous
    subset = rows.take(sample_rows(rows.size, settings.tune_rows, settings.seed))
    each = [subset.output(i) for i in range(len(columns.targets))]

    def build(expression: str) -> tuple[Architecture, Prior]:
        architecture = architecture_for(replace(settings, kernel=expression), len(columns.inputs))
        fixed = Prior(architecture.fixed_values(), settings.noise_variance)
        return architecture, rescale_periods(architecture, fixed, 1 / scale)

    expression, winner = known.kernel if known else settings.kernel, None
    record = (known.candidates, known.search_rows) if known else ((), 0)
    if given is None and _search_is_due(settings, rows.size, previous):
        winner, candidates = search(build, rows, subset, scale, settings)
        expression, record = candidates[0].kernel, (tuple(candidates), rows.size)
    architecture, fixed = build(expression)

    priors: Sequence[Prior]
    priors = winner or (known.priors(architecture, scale) if known else [fixed] * len(each))
    if not (given or winner):
        priors = _tuned(architecture, rows, subset, priors, fixed, settings)

    def evidence(prior: Prior, own: Rows) -> float | None:
        if not POSTERIORS[settings.posterior].uses_tuned_prior:
            return None
        gp = ProxyGP(architecture, prior, own.x, own.y[:, 0], own.weights[:, 0])
        nats = gp.log_marginal_likelihood()
        return nats if math.isfinite(nats) else None  # JSON has no infinity

    outputs = []
    for name, own, prior in zip(columns.targets, each, priors, strict=True):
        before = evidence(fixed, own)
        after = before if prior is fixed else evidence(prior, own)
        outputs.append(
            OutputPrior(name, rescale_periods(architecture, prior, scale), before, after)
        )
    return Tuning(
        architecture.expression,
        settings.prior,
        settings.standardize,
        rows.size,
        subset.size,
        tuple(columns.inputs),
        tuple(outputs),
        *record,
    )


def _search_is_due(settings: Settings, rows: int, previous: Tuning | None) -> bool:
    if not is_auto(settings.kernel) or settings.prior != "tuned":
        return False
    if previous is None or not previous.candidates:
        return previous is None
    return min(rows, 2 * settings.tune_rows) >= 2 * previous.search_rows


def _tuned(
    architecture: Architecture,
    rows: Rows,
    subset: Rows,
    starts: Sequence[Prior],
    fixed: Prior,
    settings: Settings,
) -> Sequence[Prior]:
    if settings.prior == "tuned":
        return tune(architecture, subset, starts, settings, warm=starts[0] is not fixed).priors
    if settings.prior == "cross_validated":
        return _cross_validated(architecture, fixed, rows, settings)
    if not settings.tune_noise:
        return starts
    return [
        tune_noise(architecture, subset.output(i), start, settings.noise_floor)
        for i, start in enumerate(starts)
    ]


def _cross_validated(
    architecture: Architecture, fixed: Prior, rows: Rows, settings: Settings
) -> list[Prior]:
    """For each output, the grid point with the lowest held-out negative log likelihood."""
    # An episode can end before there is a row for each fold.
    folds = assign_folds(rows, max(2, min(settings.folds, rows.size)), settings.seed)
    x, y = rows.x, rows.y
    centres = [starting_priors(architecture, x, column, fixed)[0] for column in y.mT]
    variances = [target_variance(column) for column in y.mT]
    candidates, costs = [], []
    for hidden, output, noise in GRID:
        factors = dict.fromkeys(architecture.output_keys, output)
        factors |= dict.fromkeys(architecture.periods(), 1)
        priors = [
            Prior({k: v * factors.get(k, hidden) for k, v in centre.values.items()}, noise * scale)
            for centre, scale in zip(centres, variances, strict=True)
        ]
        posterior = POSTERIORS[settings.posterior](settings, architecture, len(priors))
        held_out = posterior.held_out(rows, priors, folds)
        candidates.append(priors)
        costs.append([_cost(y, held_out.output(i), settings) for i, y in enumerate(rows.y.mT)])
    table = torch.tensor(costs).nan_to_num(torch.inf)
    if settings.shared:  # one trunk has one set of hidden variances
        table = table.sum(1, keepdim=True).expand_as(table)
    best = table.argmin(0)
    return [candidates[index][output] for output, index in enumerate(best.tolist())]


def _cost(y: Tensor, held_out: Moments, settings: Settings) -> float:
    """Score the intervals that the finished model would give."""
    mean, variance, noise = held_out
    a, b = calibrate(y - mean, variance, noise) if settings.calibrate else (1, 1)
    return float(gaussian_nll(y - mean, a * variance + b * noise).mean())
