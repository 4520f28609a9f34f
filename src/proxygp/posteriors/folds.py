"""Which rows are held out, and in which fold."""

import math

import torch
from torch import Tensor

from proxygp.rows import Rows, numbered
from proxygp.runtime import stream
from proxygp.settings import Settings

_MIN_ROWS = 4
_ENOUGH_RESIDUALS = 800


def assign_folds(rows: Rows, folds: int, seed: int) -> Tensor:
    """Each row's fold. A group stays together, and keeps its fold as rows are added."""
    groups = numbered(rows.groups)
    blocks = int(groups.max()) // folds + 1
    shuffle = torch.rand(blocks, folds, generator=stream(seed, "folds"))
    return shuffle.argsort(-1).flatten()[groups]


def calibration_folds(rows: Rows, settings: Settings) -> Tensor | None:
    """Each row's fold, or −1 if it is never held out. None where there is too little to hold out.

    A small table needs every fold for enough residuals; a large one needs only one.
    """
    groups = len(rows.groups.unique())
    if rows.size < _MIN_ROWS or groups < 2:
        return None
    folds = assign_folds(rows, settings.folds, settings.seed)
    return folds.where(folds < math.ceil(_ENOUGH_RESIDUALS * settings.folds / groups), -1)
