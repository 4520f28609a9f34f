"""Scores of Gaussian predictions."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from proxygp.likelihoods.calibration import gaussian_nll
from proxygp.rows import Z_95


def score(actual: ArrayLike, mean: ArrayLike, std: ArrayLike) -> dict[str, float]:
    """RMSE, mean negative log likelihood, and the share of rows inside the 95% interval."""
    residuals = torch.tensor(np.asarray(actual, dtype=np.float64) - np.asarray(mean))
    spread = torch.tensor(np.asarray(std, dtype=np.float64))
    return {
        "rmse": float(residuals.square().mean().sqrt()),
        "nll": float(gaussian_nll(residuals, spread.square()).mean()),
        "coverage": float((residuals.abs() <= Z_95 * spread).double().mean()),
    }
