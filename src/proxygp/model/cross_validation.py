"""The alternative to the proxy GP: choose the prior by fitting the posterior on every fold."""

import itertools

import torch
from torch import Tensor

from proxygp.likelihoods.calibration import calibrate, gaussian_nll
from proxygp.posteriors import POSTERIORS
from proxygp.posteriors.folds import assign_folds
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.proxy.tuning import starting_priors, target_variance
from proxygp.rows import Moments, Rows
from proxygp.settings import Settings

# Multiples of the hidden and output variances that suit the data, and of the targets' variance.
GRID = list(itertools.product((0.1, 1, 10), (0.3, 3, 30), (0.002, 0.02, 0.2)))


def cross_validate(
    architecture: Architecture,
    fixed: Prior,
    rows: Rows,
    settings: Settings,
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
