"""Which rows to measure next.

Each network is linearised about its weights, which makes the ensemble a GP whose variance after a
measurement is known before the measurement is made. Rows are picked one at a time, each to remove
the most variance from the candidates as a whole. A pick explains its neighbours away, so a batch
spreads out.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from proxygp import checks
from proxygp.ensemble.anchored import AnchoredEnsemble
from proxygp.proxy.tuning import target_variance
from proxygp.regression import arrays
from proxygp.regression.prior_choice import sample_rows
from proxygp.regression.regressor import Regressor
from proxygp.runtime import stream

MAX_COUNT = 1000
_FEATURES = 1024
_SHORTLIST = 2000
_CHUNK_ENTRIES = 2**23


def most_informative(model: Regressor, candidates: Any, count: int) -> NDArray[np.int64]:
    """The positions of `count` candidates, the most informative first."""
    x = model.x_scaler_.apply(arrays.inputs(model, candidates))
    checks.whole_number("count", count, 1, min(len(x), MAX_COUNT))
    known, targets = model.scaled_data()
    posterior = _LinearisedPosterior(model.ensemble_, known, model.settings_.seed)
    weights = 1 / torch.tensor([target_variance(column) for column in targets.mT])

    distinct = torch.from_numpy(np.sort(np.unique(x.numpy(), axis=0, return_index=True)[1]))
    if len(distinct) < count:
        distinct = torch.arange(len(x))
    # A large pool is cut to a random sample, which stands for the whole, and its least known rows.
    size = max(count, int(_SHORTLIST / math.sqrt(math.ceil(len(weights) / 4))))
    shortlist = reference = distinct
    if len(distinct) > size:
        variances = torch.cat([z.square().sum(-1) for z in posterior.factors(x[distinct])], -1)
        sample = sample_rows(len(distinct), size // 2, model.settings_.seed + len(known))
        scores = (weights.to(variances) @ variances).index_fill(0, sample, -math.inf)
        reference = distinct[sample]
        shortlist = torch.cat([reference, distinct[scores.topk(size - len(sample)).indices]])
    factors = torch.cat(list(posterior.factors(x[shortlist])), 1)
    picks = _greedy(factors @ factors.mT, posterior.noise, weights, len(reference), count)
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


class _LinearisedPosterior:
    """Bayesian linear regression on the members' gradients, hashed into a bounded feature count."""

    def __init__(self, ensemble: AnchoredEnsemble, known: Tensor, seed: int) -> None:
        self.ensemble, self.noise = ensemble, ensemble.noise.cpu().double()
        _, members, size = ensemble.anchors.shape
        self.features = min(_FEATURES, members * size)
        generator = stream(seed, "sketch")
        self.buckets = torch.randperm(members * size, generator=generator) % self.features
        signs = torch.randint(2, (members * size,), generator=generator) * 2 - 1
        self.signs = signs / math.sqrt(members)
        precision = torch.eye(self.features).double().repeat(len(self.noise), 1, 1)
        for block in self._features(known):
            precision.baddbmm_(block.mT, block / self.noise[..., None])
        diagonal = precision.diagonal(dim1=1, dim2=2)
        diagonal += 1e-12 * diagonal.sum(-1, keepdim=True)
        self.root = torch.linalg.cholesky(precision)

    def factors(self, x: Tensor) -> Iterator[Tensor]:
        """Blocks `[outputs, rows, features]` of Z, where the posterior covariance is ZZᵀ."""
        for block in self._features(x):
            yield torch.linalg.solve_triangular(self.root, block.mT, upper=False).mT

    def _features(self, x: Tensor) -> Iterator[Tensor]:
        for rows in x.split(max(1, _CHUNK_ENTRIES // self.ensemble.anchors.numel())):
            gradients = self.ensemble.jacobian(rows).cpu().permute(0, 1, 3, 2).flatten(1, 2)
            hashed = gradients.new_zeros(len(gradients), self.features, len(rows))
            yield hashed.index_add_(1, self.buckets, gradients * self.signs[:, None]).mT.double()
