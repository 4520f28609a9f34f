"""Which rows would teach a model the most.

A GP's variance after a measurement is known before the measurement is made. Rows are picked one at
a time, each to remove the most variance from the candidates as a whole. A pick explains its
neighbours away, so a batch spreads out.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from proxygp import checks
from proxygp.model.model import Model
from proxygp.proxy.tuning import target_variance
from proxygp.rows import sample_rows

MAX_COUNT = 1000
_SHORTLIST = 2000


def most_informative(model: Model, x: Tensor, count: int) -> NDArray[np.int64]:
    """The positions of `count` of the candidates `x`, the most informative first."""
    checks.whole_number("count", count, 1, min(len(x), MAX_COUNT))
    posterior, x, targets = model.posterior, model.x_scaler.apply(x), model.scaled_rows().y
    weights = 1 / torch.tensor([target_variance(column) for column in targets.mT]).double()

    distinct = torch.from_numpy(np.sort(np.unique(x.numpy(), axis=0, return_index=True)[1]))
    if len(distinct) < count:
        distinct = torch.arange(len(x))
    # A large pool is cut to a random sample, which stands for the whole, and its least known rows.
    size = max(count, int(_SHORTLIST / math.sqrt(math.ceil(len(weights) / 4))))
    shortlist = reference = distinct
    if len(distinct) > size:
        variances = posterior.moments(x[distinct]).variance
        sample = sample_rows(len(distinct), size // 2, model.settings.seed + len(targets))
        scores = (variances @ weights).index_fill(0, sample, -math.inf)
        reference = distinct[sample]
        shortlist = torch.cat([reference, distinct[scores.topk(size - len(sample)).indices]])
    noise = posterior.moments(x[shortlist]).noise.mT
    picks = _greedy(
        posterior.design_covariance(x[shortlist]), noise, weights, len(reference), count
    )
    return shortlist[picks].numpy()


def _greedy(
    covariance: Tensor, noise: Tensor, weights: Tensor, references: int, count: int
) -> list[int]:
    """Condition `[outputs, rows, rows]` on one row after another."""
    picks: list[int] = []
    for _ in range(count):
        spread = covariance.diagonal(dim1=1, dim2=2).clamp_min(0) + noise
        gains = weights.to(spread) @ (covariance[..., :references].norm(dim=-1).square() / spread)
        gains = gains.nan_to_num(0)
        gains[picks] = -1
        picks.append(best := int(gains.argmax()))
        column = covariance[:, best, :, None] / spread[:, best, None, None].sqrt()
        covariance.baddbmm_(column, column.mT, alpha=-1)
    return picks
