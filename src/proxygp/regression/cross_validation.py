"""The alternative to the proxy GP: choose the prior by training the ensemble on every fold."""

import itertools
from dataclasses import replace

import torch
from torch import Tensor

from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.proxy.tuning import starting_priors, target_variance
from proxygp.regression.held_out import calibrate, cross_fit, gaussian_nll
from proxygp.regression.settings import Settings

# Multiples of the hidden and output variances that suit the data, and of the targets' variance.
GRID = list(itertools.product((0.1, 1, 10), (0.3, 3, 30), (0.002, 0.02, 0.2)))


def cross_validate(
    architecture: Architecture,
    fixed: Prior,
    anchors: Tensor,
    x: Tensor,
    y: Tensor,
    settings: Settings,
) -> list[Prior]:
    """For each output, the grid point with the lowest held-out negative log likelihood."""
    # An episode can end before there is a row for each fold.
    settings = replace(settings, folds=max(2, min(settings.folds, len(x))))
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
        residuals, spreads, _ = cross_fit(
            architecture, priors, anchors, x, y, settings, settings.folds
        )
        candidates.append(priors)
        costs.append(
            [_cost(*row, settings) for row in zip(residuals, spreads, priors, strict=True)]
        )
    best = torch.tensor(costs).nan_to_num(torch.inf).argmin(0)
    return [candidates[index][output] for output, index in enumerate(best.tolist())]


def _cost(residuals: Tensor, spread: Tensor, prior: Prior, settings: Settings) -> float:
    """Score the intervals that the finished model would give."""
    factor, noise = 1.0, prior.noise
    if settings.calibrate:
        factor, noise = calibrate(residuals, spread, 1e-6 * prior.noise)
    return float(gaussian_nll(residuals, factor * spread + noise).mean())
