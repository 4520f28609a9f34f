"""How much wider intervals must be when they rest on a few rows."""

from dataclasses import replace

import torch
from scipy import stats
from torch import Tensor

from proxygp.model.prior_choice import Columns, choose_priors
from proxygp.model.tuning import Tuning, architecture_for
from proxygp.posteriors.folds import assign_folds
from proxygp.proxy.gp import ProxyGP
from proxygp.rows import Rows
from proxygp.settings import Settings

_FEW_ROWS = range(4, 61)


def optimism(rows: Rows, tuning: Tuning, settings: Settings, columns: Columns) -> Tensor:
    """How many times larger each output's held-out squared error is if tuning is held out too.

    A prior that was tuned on a few rows has partly learned them, which flatters any later fold.
    """
    if rows.size not in _FEW_ROWS:
        return torch.ones_like(rows.y[0])
    settings = replace(settings, kernel=tuning.kernel)
    architecture = architecture_for(settings, len(columns.inputs))
    folds = assign_folds(Rows.of(rows.x, rows.y), settings.folds, settings.seed)
    errors = rows.y.new_zeros(2, rows.y.shape[1])
    for fold in folds.unique():
        seen, held = rows.take(folds != fold), rows.take(folds == fold)
        for kind, own in enumerate((choose_priors(settings, seen, columns), tuning)):
            for i, prior in enumerate(own.priors(architecture, columns.input_scale)):
                gp = ProxyGP(architecture, prior, seen.x, seen.y[:, i], seen.weights[:, i])
                errors[kind, i] += held.weights[:, i] @ (gp.moments(held.x)[0] - held.y[:, i]) ** 2
    return (errors[0] / errors[1]).nan_to_num(1, 1).clamp_min(1)


def estimation_factor(residuals: int, inputs: int) -> float:
    """A variance that comes from few residuals needs Student's 95% interval, not the normal one."""
    # Each tuned length costs about one, as do the prior's two sizes and calibration's two factors.
    degrees = max(2, residuals - inputs - 4, residuals / 2 - 1)
    return float(stats.t.ppf(0.975, degrees) / stats.norm.ppf(0.975)) ** 2
