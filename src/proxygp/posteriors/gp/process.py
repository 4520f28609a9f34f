"""One output's process, given its rows. Points are `[..., rows, inputs]`, in float64."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy.linalg.lapack import dpstrf
from torch import Tensor
from torch.linalg import solve_triangular

from proxygp.errors import InputError
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import OVERFLOW, Prior
from proxygp.rows import Rows, sample_rows

BLOCK_ENTRIES = 2**18  # of a kernel matrix at a time, so that its temporaries stay in cache
# The least noise, as a share of a row's prior variance. The first that factorises is used.
JITTERS = (1e-12, 1e-10, 1e-8, 1e-6, 1e-4)

Predictor = Callable[[Tensor], Tensor]
"""Maps `[1 or count, rows, inputs]` to the values of `count` functions, `[count, rows]`."""
_BLOCK_ROWS = 1024
_MOST_CANDIDATES, _MOST_CENTRES = 2000, 1024
_TOLERANCE = 0.01
_LEAST_SHARE = 1e-11  # of the largest variance: what is left below this is rounding


class Kernel:
    """An architecture's covariance under one prior."""

    def __init__(self, architecture: Architecture, prior: Prior, device: torch.device) -> None:
        self.architecture, self.noise, self.device = architecture, prior.noise, device
        self.values = {k: v.detach().to(device, torch.float64) for k, v in prior.values.items()}

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        step = max(16, BLOCK_ENTRIES // max(1, b.shape[-2]))
        if a.shape[-2] <= step:
            return self.architecture.covariance(self.values, a, b)
        return torch.cat([self(part, b) for part in a.split(step, -2)], -2)

    def diagonal(self, x: Tensor) -> Tensor:
        return self.architecture.covariance(self.values, x, x, diag=True)

    def equals(self, other: "Kernel") -> bool:
        same = (torch.equal(value, other.values[key]) for key, value in self.values.items())
        return self.noise == other.noise and all(same)


class Process(ABC):
    noise: Tensor  # each row's variance
    row_cost: int  # the numbers held at once for each row that is predicted

    def __init__(self, kernel: Kernel, rows: Rows) -> None:
        self.kernel, self.x = kernel, rows.x.to(kernel.device)
        self.y, self.weights = (part[:, 0].to(self.x).contiguous() for part in rows[1:3])

    @abstractmethod
    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance at `[rows, inputs]`."""

    @abstractmethod
    def covariance(self, x: Tensor) -> Tensor:
        """`[..., rows, rows]`."""

    @abstractmethod
    def predictor(self, targets: Tensor) -> Predictor:
        """The means that `[count, rows]` would give, in place of the observed targets."""

    def blocks(self, x: Tensor, copies: int = 1) -> tuple[Tensor, ...]:
        """Runs of rows that are small enough to predict at once."""
        return x.split(max(1, 4 * BLOCK_ENTRIES // (copies * self.row_cost)), -2)

    def predict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`moments`, in bounded memory."""
        if len(blocks := self.blocks(x)) == 1:
            return self.moments(x)
        # Filled in place: many small results among large temporaries would fragment the heap.
        mean, variance, start = x.new_empty(len(x)), x.new_empty(len(x)), 0
        for block in blocks:
            rows = slice(start, start := start + len(block))
            mean[rows], variance[rows] = self.moments(block)
        return mean, variance


def positive(variance: Tensor, prior_variance: Tensor) -> Tensor:
    """Rounding can take a variance below zero, where its root has no gradient."""
    return variance.maximum(1e-15 * prior_variance.detach())


def cholesky(matrices: Tensor, scale: Tensor) -> Tensor:
    """Of a batch. Jitter, a share of `scale`, goes only to the matrices that need it."""
    factors, failed = torch.linalg.cholesky_ex(matrices)
    for jitter in JITTERS:
        if (again := failed > 0).any():
            jittered = matrices[again] + torch.diag_embed(jitter * scale[again])
            factors[again], failed[again] = torch.linalg.cholesky_ex(jittered)
    if failed.any():
        raise InputError(OVERFLOW)
    return factors


@dataclass(frozen=True)
class Centres:
    """A few rows whose kernel functions nearly span those of all rows."""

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
