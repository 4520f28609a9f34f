"""The exact posterior, by a Cholesky factor that grows with the rows."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn import functional

from proxygp.errors import InputError
from proxygp.posteriors.gp.process import JITTERS, Kernel, Predictor, Process, positive
from proxygp.proxy.gp import OVERFLOW
from proxygp.rows import Rows

_LEAST_BLOCK_BITS = 5


class Exact(Process):
    """Takes over what it can of `previous`, and has the same bits as if it had not."""

    def __init__(self, kernel: Kernel, rows: Rows, previous: Process | None = None) -> None:
        super().__init__(kernel, rows)
        self.row_cost, self._edges = len(self.x), block_edges(len(self.x))
        for self._jitter in JITTERS:
            self.noise = (kernel.noise / self.weights).maximum(
                self._jitter * kernel.diagonal(self.x)
            )
            self._factor, self._inverse = self._inherited(previous)
            if self._factorise():
                break
        else:
            raise InputError(OVERFLOW)
        self._alpha = self._solve(self.y[None])[0]

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        cross, prior = self.kernel(x, self.x), self.kernel.diagonal(x)
        return cross @ self._alpha, positive(prior - self._whiten(cross).square().sum(-1), prior)

    def covariance(self, x: Tensor) -> Tensor:
        explained = self._whiten(self.kernel(x.flatten(0, -2), self.x)).unflatten(0, x.shape[:-1])
        return self.kernel(x, x) - explained @ explained.mT

    def held_out(self, groups: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance at each row of a fold, without the help of its group.

        With P = (K + noise)⁻¹, group g has the covariance P_gg⁻¹ and misses by P_gg⁻¹ (Py)_g.
        """
        inverse = self._inverted()
        mean, variance = torch.empty_like(self.y), torch.empty_like(self.y)
        _, labels, counts = groups.unique(return_inverse=True, return_counts=True)
        order = labels.argsort(stable=True)
        order = order[torch.isin(labels[order], labels[folds >= 0])]
        sizes = counts[labels[order]]
        for size in sizes.unique().tolist():
            members = order[sizes == size].view(-1, size)
            columns = inverse.mT[members]
            covariance = torch.linalg.inv(columns @ columns.mT)
            mean[members] = self.y[members] - (covariance @ self._alpha[members, None])[..., 0]
            variance[members] = covariance.diagonal(0, 1, 2) - self.noise[members]
        return mean[folds >= 0], positive(variance, self.noise)[folds >= 0]

    def predictor(self, targets: Tensor) -> Predictor:
        kernel, centres, weights = self.kernel, self.x, self._solve(targets)

        def predict(x: Tensor) -> Tensor:
            cross = kernel(x.flatten(0, 1), centres).unflatten(0, x.shape[:2])
            return weights @ cross[0].mT if len(x) == 1 else (cross @ weights[..., None])[..., 0]

        return predict

    def _whiten(self, rows: Tensor) -> Tensor:
        return solve_triangular(self._factor.mT, rows, upper=True, left=False)

    def _solve(self, rows: Tensor) -> Tensor:
        return solve_triangular(self._factor, self._whiten(rows), upper=False, left=False)

    def _inherited(self, old: Process | None) -> tuple[Tensor, Tensor]:
        """The leading blocks of an earlier factor, and of its inverse, that still hold."""
        if not (isinstance(old, Exact) and old.kernel.equals(self.kernel)):
            return self.x.new_empty(0, 0), self.x.new_empty(0, 0)
        pairs = (self.x, old.x), (self.weights, old.weights)
        kept = max(
            edge
            for edge in set(self._edges) & set(old._edges)
            if edge == 0
            or (old._jitter == self._jitter and all(a[:edge].equal(b[:edge]) for a, b in pairs))
        )
        return old._factor[:kept, :kept].contiguous(), old._inverse[:kept, :kept].contiguous()

    def _factorise(self) -> bool:
        for start, end in pairwise(edge for edge in self._edges if edge >= len(self._factor)):
            new = self.x[start:end].clone()
            cross = self.kernel(new, self.x[:end].clone())
            left, corner = self._whiten(cross[:, :start]), cross[:, start:]
            corner.diagonal().add_(self.noise[start:end])
            corner, failed = torch.linalg.cholesky_ex(corner.addmm(left, left.mT, alpha=-1))
            if failed or not corner.diagonal().isfinite().all():
                return False
            self._factor = _grown(self._factor, left, corner)
        return True

    def _inverted(self) -> Tensor:
        for start, end in pairwise(edge for edge in self._edges if edge >= len(self._inverse)):
            left = self._factor[start:end, :start].contiguous()
            corner = self._factor[start:end, start:end].contiguous()
            corner = solve_triangular(corner, torch.eye(end - start).to(corner), upper=False)
            self._inverse = _grown(self._inverse, -corner @ (left @ self._inverse), corner)
        return self._inverse


def block_edges(rows: int) -> list[int]:
    """Blocks of the powers of two that sum to `rows`: 0, 512, 768, 800, 810 for 810 rows.

    They depend on the count alone, so rounding does not depend on how the rows arrived. A few
    more rows seldom change any but the last and smallest blocks.
    """
    bits = range(_LEAST_BLOCK_BITS, rows.bit_length())
    return sorted({0, rows, *(rows >> bit << bit for bit in bits)})


def _grown(triangle: Tensor, left: Tensor, corner: Tensor) -> Tensor:
    known, added = len(triangle), len(corner)
    grown = functional.pad(triangle, (0, added, 0, added))
    grown[known:, :known], grown[known:, known:] = left, corner
    return grown
