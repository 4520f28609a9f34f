"""An ensemble as a GP, by linearising each network about its weights."""

import math
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from proxygp.posteriors.ensembles.batch import Networks
from proxygp.runtime import stream

_FEATURES = 1024
_CHUNK_ENTRIES = 2**23


class Linearised:
    """Bayesian linear regression on the members' gradients, hashed into a bounded feature count.

    Each output is taken alone, even on a shared trunk.
    """

    def __init__(
        self, networks: Networks, whitened: Tensor, x: Tensor, trust: Tensor, seed: int
    ) -> None:
        """`trust`, `[rows, outputs]`, is the reciprocal of the noise at the rows `x`."""
        self.networks, self.whitened, outputs = networks, whitened, trust.shape[1]
        groups, members, size = whitened.shape
        self.heads, self.features = outputs // groups, min(_FEATURES, members * size)
        generator = stream(seed, "sketch")
        self.buckets = torch.randperm(members * size, generator=generator) % self.features
        signs = torch.randint(2, (members * size,), generator=generator) * 2 - 1
        self.signs = signs / math.sqrt(members)
        self.step = max(1, _CHUNK_ENTRIES // whitened.numel())
        precision = torch.eye(self.features).double().repeat(outputs, 1, 1)
        shares = trust.mT[..., None].split(self.step, 1)
        for block, own in zip(self._features(x), shares, strict=True):
            precision.baddbmm_(block.mT, block * own)
        diagonal = precision.diagonal(dim1=1, dim2=2)
        diagonal += 1e-12 * diagonal.sum(-1, keepdim=True)
        self.root = torch.linalg.cholesky(precision)

    def factors(self, x: Tensor) -> Tensor:
        """Z, `[outputs, rows, features]`, where the posterior covariance is ZZᵀ."""
        features = torch.cat(list(self._features(x)), 1)
        return torch.linalg.solve_triangular(self.root, features.mT, upper=False).mT

    def _features(self, x: Tensor) -> Iterator[Tensor]:
        for rows in x.split(self.step):
            jacobians = islice(self.networks.jacobians(rows, self.whitened), self.heads)
            yield torch.stack([self._hashed(head.cpu()) for head in jacobians], 1).flatten(0, 1)

    def _hashed(self, jacobian: Tensor) -> Tensor:
        gradients = jacobian.permute(0, 1, 3, 2).flatten(1, 2)
        hashed = gradients.new_zeros(len(gradients), self.features, gradients.shape[-1])
        return hashed.index_add_(1, self.buckets, gradients * self.signs[:, None]).mT.double()
