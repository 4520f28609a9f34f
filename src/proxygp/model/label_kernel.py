"""The kernel for class indicators, chosen on held-out rows.

Indicators are steps, not Gaussian, so their evidence would always buy a length for each input.
That pays where some inputs are irrelevant, and overfits where all of them count.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from proxygp.likelihoods.labels import SoftmaxLink
from proxygp.model.table_model import TableModel
from proxygp.posteriors.folds import assign_folds
from proxygp.rows import Moments, Rows, sample_rows
from proxygp.settings import Settings

KERNELS = ("cosine(smoothness=2.5, ard=false)", "cosine(smoothness=2.5)")
_LEAST_GROUPS = 20


def label_kernel(
    settings: Settings, rows: Rows, inputs: Sequence[str], targets: Sequence[str]
) -> str:
    """The one with the lower log loss when each half of the rows predicts the other."""
    rows = rows.take(sample_rows(rows.size, settings.tune_rows, settings.seed))
    if len(rows.groups.unique()) < _LEAST_GROUPS:
        return KERNELS[0]
    first = assign_folds(rows, 2, settings.seed) == 0
    halves = rows.take(first), rows.take(~first)

    def loss(kernel: str) -> float:
        trial, parts = replace(settings, kernel=kernel, posterior="gp", prior_file=None), []
        for seen, held in (halves[::-1], halves):
            model = TableModel(trial, inputs, targets)
            model.learn(seen.x, seen.y, weights=seen.weights[:, 0])
            parts.append(model.moments(held.x))
        moments = Moments(*map(torch.cat, zip(*parts, strict=True)))
        _, y, weights, _ = map(torch.cat, zip(*halves, strict=True))
        return SoftmaxLink.fit(moments, y, weights[:, 0]).loss(moments, y, weights[:, 0])

    return min(KERNELS, key=loss)
