"""A few rows whose kernel functions nearly span those of all rows."""

from dataclasses import dataclass

import torch
from scipy.linalg.lapack import dpstrf
from torch import Tensor
from torch.linalg import solve_triangular

from proxygp.errors import InputError
from proxygp.posteriors.gp.process import Kernel, Process, cholesky
from proxygp.proxy.gp import OVERFLOW
from proxygp.rows import sample_rows

_BLOCK_ROWS = 1024
_MOST_CANDIDATES, _MOST_CENTRES = 2000, 1024
_TOLERANCE = 0.01
_LEAST_SHARE = 1e-11  # of the largest variance: what is left below this is rounding


@dataclass(frozen=True)
class Centres:
    kernel: Kernel
    x: Tensor
    factor: Tensor  # Cholesky's, of the kernel at `x`

    @classmethod
    def among(cls, kernel: Kernel, x: Tensor, noise: Tensor) -> "Centres":
        """Pivot until what is left of each row's variance is negligible beside its noise."""
        scale = (_TOLERANCE * noise).maximum(_LEAST_SHARE * kernel.diagonal(x)).rsqrt()
        matrix = kernel(x, x).mul_(scale).mul_(scale[:, None]).cpu()
        if not matrix.isfinite().all():
            raise InputError(OVERFLOW)
        factor, order, rank, _ = dpstrf(matrix.numpy().T, tol=1.0, lower=True, overwrite_a=True)
        chosen = torch.from_numpy(order[:rank] - 1).long()
        factor = torch.from_numpy(factor[:rank, :rank]).tril().to(x)
        return cls(kernel, x[chosen], factor / scale[chosen, None])

    def __len__(self) -> int:
        return len(self.x)

    def first(self, count: int) -> "Centres":
        return Centres(self.kernel, self.x[:count], self.factor[:count, :count].contiguous())

    def features(self, x: Tensor) -> Tensor:
        """`[rows, centres]`: their inner products are the part of the kernel that is spanned."""
        if len(x) <= _BLOCK_ROWS:
            return solve_triangular(self.factor.mT, self.kernel(x, self.x), upper=True, left=False)
        features = x.new_empty(len(x), len(self))
        for start in range(0, len(x), _BLOCK_ROWS):
            features[start : start + _BLOCK_ROWS] = self.features(x[start : start + _BLOCK_ROWS])
        return features


def sparse_fit(process: Process, targets: Tensor) -> tuple[Centres, Tensor]:
    """Weights at a few centres, `[count, centres]`, for the means that `targets` would give."""
    x, noise = process.x, process.noise
    some = sample_rows(len(x), _MOST_CANDIDATES, seed=0)
    centres = Centres.among(process.kernel, x[some], noise[some]).first(_MOST_CENTRES)
    precision = torch.eye(len(centres)).to(x)
    pulls = x.new_zeros(len(centres), len(targets))
    for rows in torch.arange(len(x)).split(_BLOCK_ROWS):
        features = centres.features(x[rows])
        weighted = features.mT / noise[rows]
        precision.addmm_(weighted, features)
        pulls.addmm_(weighted, targets[:, rows].mT)
    means = torch.cholesky_solve(pulls, cholesky(precision[None], precision.diagonal()[None])[0])
    return centres, solve_triangular(centres.factor.mT, means, upper=True).mT
