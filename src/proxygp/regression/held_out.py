"""Ensembles that each leave out one fold of the rows, and the calibration that they give."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from proxygp.ensemble.anchored import AnchoredEnsemble
from proxygp.ensemble.training import train
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.regression.settings import Settings
from proxygp.runtime import stream

MIN_CALIBRATION_ROWS = 10
_ENOUGH_RESIDUALS = 800


def calibration_folds(rows: int, folds: int) -> int:
    """A small table needs every fold for enough residuals; a large one needs only one."""
    return min(folds, math.ceil(_ENOUGH_RESIDUALS * folds / rows))


def cross_fit(
    architecture: Architecture,
    priors: Sequence[Prior],
    anchors: Tensor,
    x: Tensor,
    y: Tensor,
    settings: Settings,
    folds: int,
    start: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Train a copy of the ensemble without each of the first `folds` folds, all in one batch.

    Returns the held-out residuals and members' variances, `[outputs, rows]`, and the weights,
    which a later call on more rows may `start` from.
    """
    members = anchors.shape[1]
    copies = AnchoredEnsemble(
        architecture, priors, settings.width, anchors.repeat(1, folds, 1), settings.compiled
    )
    if start is not None:
        copies.weights.copy_(start[:, : folds * members])
    # Shuffled within consecutive groups, so that a row keeps its fold as rows are added.
    groups = math.ceil(len(x) / settings.folds)
    shuffle = torch.rand(groups, settings.folds, generator=stream(settings.seed, "folds"))
    fold = shuffle.argsort(-1).flatten()[: len(x)]
    mask = fold != torch.arange(folds).repeat_interleave(members)[:, None]
    targets = y.mT[:, None]
    train(copies, x, targets, max_steps=settings.max_steps, tolerance=settings.tolerance, mask=mask)

    (rows,) = torch.where(fold < folds)
    draws = copies.predict(x[rows]).cpu().double().unflatten(1, (folds, members))
    draws = draws.take_along_dim(fold[rows][None, None, None], 1)[:, 0]
    return y[rows].mT - draws.mean(1), member_variance(draws, 1), copies.weights.cpu()


def member_variance(draws: Tensor, dim: int) -> Tensor:
    """The unbiased variance, or 0 for a single member."""
    return draws.var(dim, correction=int(draws.shape[dim] > 1))


def calibrate(residuals: Tensor, variances: Tensor, floor: float) -> tuple[float, float]:
    """The `a` and `b` under which `a × variances + b` gives the residuals their best likelihood.

    `a` is at least 1: rows near the data say little about how far the spread may shrink.
    """
    squares = residuals.square()
    error = max(float(squares.mean()), floor)
    factors = torch.tensor(np.geomspace(1, 25, 40))
    noises = torch.tensor(np.geomspace(0.02 * error, 1.2 * error, 80))
    costs = torch.stack(
        [gaussian_nll(residuals, a * variances + noises[:, None]).mean(-1) for a in factors]
    )
    best = int(costs.argmin())
    return float(factors[best // len(noises)]), float(noises[best % len(noises)])


def gaussian_nll(residuals: Tensor, variances: Tensor) -> Tensor:
    return (residuals.square() / variances + (2 * math.pi * variances).log()) / 2
